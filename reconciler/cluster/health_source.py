"""The `HealthSource` extension point: all that the program knows about one reporter of health."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reconciler.api.value_types import format_duration
from reconciler.cluster.node_health import MonitoringState, SchedulerView
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json
from reconciler.core.resources import Resource
from reconciler.state.ledger import Fault, Ledger


class Watch(NamedTuple):
    """Objects that a health source reads."""

    resource: Resource
    namespace: str = ""  # empty for all namespaces
    write_verbs: tuple[str, ...] = ()  # what else `install` has to grant on them, in that namespace
    is_custom_resource: bool = False  # so the cluster may not have the kind


@dataclass(frozen=True, eq=False)
class NodeReport:
    """What one health source says about one node."""

    # Only a source that reports on the node's chips sets these two. `unknown` is for a stale or bad report.
    state: MonitoringState = "not monitored"
    reason: str = ""
    faults: tuple[Fault, ...] = ()
    # Why a report about the whole node cannot be trusted, by reporter.
    untrusted: Mapping[str, str] = field(default_factory=dict)
    # How schedulers come to avoid a bad chip. If neither of these lists it, the node is tainted.
    withheld_chips: frozenset[str] = frozenset()  # the kubelet is told that these are unhealthy
    scheduler_view: SchedulerView | None = None


class HealthSource(ABC):
    """Describes one source of chip or node health.

    The parse methods get each object as it changes, and must not raise on malformed content. A chip is named
    `<type>-<number>`, such as `Ascend910-3`.
    """

    name: str  # shown to users, and stored as the `source` of its faults
    watches: Sequence[Watch] = ()  # nodes and pods are always watched
    monitors_chips = True  # if False, it reports only faults, and no report means that there is no fault
    is_cluster_wide = False  # one component reports for all nodes, so its outage is not a warning for each

    @property
    def reporters(self) -> tuple[str, ...]:
        """Every name that appears as the `source` of its faults."""
        return (self.name,)

    @abstractmethod
    def assess(self, cluster: Cluster, ledger: Ledger, now: float) -> Iterable[tuple[str, NodeReport]]:
        """Return the name of each node that the source has something to say about, with its report."""

    def parse_object(self, body: Json) -> object | None:
        """Return what `assess` needs from a watched object, or None to ignore the object."""
        return None

    def collect(self, parsed: Mapping[str, Any]) -> Any:
        """Turn the parsed objects, by name, into the value of `cluster.reports[self.name]`."""
        return parsed

    def parse_node(self, body: Json, node: Node) -> Node:
        """Return the node with what its own object says added, such as `chips` or an entry in `reports`."""
        return node

    def parse_pod(self, body: Json, pod: Pod) -> Pod:
        """Return the pod with its `devices` set, if its own object names them in this source's format."""
        return pod

    def resolve_pods(self, cluster: Cluster) -> Iterable[Pod]:
        """Return, with `devices` set, the pods whose chips are known only from their node's report."""
        return ()


def staleness(updated: float | None, now: float, limit: float, *, report: str, writer: str) -> str:
    """Return why a report's date cannot be trusted, or "" if it can.

    A writer that has stopped leaves its last report in place forever.
    """
    if updated is not None and now - updated > limit:
        return f"the node's {report} is over {format_duration(limit)} old; check the {writer} on that node"
    if updated is not None and updated - now > limit:
        return f"the node's {report} is dated in the future; check the node's clock"
    return ""
