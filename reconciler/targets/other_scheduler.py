"""The interface through which `hold`, `release` and `explain` reach a scheduler other than Kubernetes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from reconciler.core.findings import Finding
from reconciler.remediation.explanation import Explanation
from reconciler.state.ledger import Isolation


class NodeDrain(NamedTuple):
    """The state of a node in a scheduler that can only take whole nodes out of service."""

    scheduler: str  # its name in messages
    state: str  # in the scheduler's own words, such as `draining`
    reason: str
    is_in_service: bool
    is_drained: bool  # no job is left, and none can start
    awaits_only_checks: bool  # nothing but planned work keeps it out of service
    delay: str  # why the node has not been drained or undrained, although that is due
    requeued: Sequence[str]
    jobs: Mapping[
        str, str
    ]  # the jobs that are still on a node that has to be drained, and what happens to each
    findings: Sequence[Finding]


class OtherScheduler(Protocol):
    """A target that starts jobs on the nodes. A name that it does not know raises a usage error."""

    async def needs_own_hold(self, node: str) -> bool:
        """Return whether this target has the node, and does not follow the holds that Kubernetes stores."""

    async def hold(self, node: str, chip: str, reason: str) -> Isolation:
        """Store a hold on this target."""

    async def release(self, node: str, chip: str, *, must_exist: bool) -> tuple[str, bool]:
        """End the hold that this target stores, if any. Return the chip's name, and whether it was held."""

    async def update_node(self, node: str, since: float) -> NodeDrain | None:
        """Drain or undrain a node as is due, and return its state. Return None if the target lacks the node.

        The result lists the jobs that were requeued after the time `since`.
        """

    async def explain(self, text: str) -> Explanation:
        """Explain the node or the job that `text` names."""
