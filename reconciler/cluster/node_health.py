"""What is known about the health of one node and its chips.

A report that cannot be trusted is evidence neither of a fault nor of health.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from reconciler.state.ledger import Fault

MonitoringState = Literal["monitored", "unknown", "not monitored"]


class SchedulerView(NamedTuple):
    """The health of one node, as currently known to a scheduler such as Volcano.

    A `SchedulerView` exists only for a scheduler that reads health reports itself. Other schedulers know only
    what the kubelet reports.
    """

    scheduler: str  # the `schedulerName` of its pods
    reporter: str  # the component from which it learns of faults
    unhealthy_chips: frozenset[str] = frozenset()
    is_node_unhealthy: bool = False


@dataclass(frozen=True)
class NodeHealth:
    """The reports of all health sources about one node, combined."""

    state: MonitoringState  # whether a trusted report covers its chips
    reason: str = ""  # why no trusted report does
    faults: tuple[Fault, ...] = ()
    withheld_chips: frozenset[str] = frozenset()  # its device plugin does not offer these to the kubelet
    schedulers_may_ignore: bool = False  # see `NodeReport`
    vnpu_counts: Mapping[str, int] = field(default_factory=dict)  # of the faulty chips that are split
    # Why a report about the whole node cannot be trusted, by reporter.
    untrusted: Mapping[str, str] = field(default_factory=dict)
    trusted_reporters: frozenset[str] = frozenset()  # a fault that one of these no longer shows has ended
    monitored_by: str = ""  # the source that reports on its chips
    scheduler_views: tuple[SchedulerView, ...] = ()

    @property
    def is_fully_trusted(self) -> bool:
        """Whether the node's chips are monitored, and every health report about the node can be trusted."""
        return self.state == "monitored" and not self.untrusted

    def trusts_reporter_of(self, fault: Fault) -> bool:
        """Return whether the report that would show a fault can be trusted, so that its absence counts."""
        return fault.source in self.trusted_reporters and f"{fault.source} {fault.code}" not in self.untrusted

    def of_chips(self, chips: Collection[str]) -> list[Fault]:
        """Return the faults of the chips named in `chips`, and the faults of the whole node."""
        return [fault for fault in self.faults if not fault.chip or fault.chip in chips]

    def is_latched_by_scheduler(self, fault: Fault) -> bool:
        """Return whether `fault` is a latch of a scheduler's reporter, which the kubelet does not know of."""
        return fault.effect == "latched" and any(
            view.reporter == fault.source for view in self.scheduler_views
        )

    def view_of(self, scheduler: str) -> SchedulerView | None:
        """Return what the scheduler named `scheduler` knows about the node's health.

        Return None if the scheduler reads no health reports, and knows only what the kubelet reports.
        """
        return next((view for view in self.scheduler_views if view.scheduler == scheduler), None)


HealthByNode = Mapping[str, NodeHealth]
