"""The interfaces that each target, such as Kubernetes or Slurm, has to implement.

A `Target` has the operations that need no connection. A `Connection` reads and writes one running cluster,
and provides a planner that returns a `TargetPlan`. All targets are listed in `selection.py`.
"""

from collections.abc import Awaitable, Callable, Collection, Container, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeVar

from reconciler.api.documents import Document, Manifest
from reconciler.cluster.snapshot import Cluster
from reconciler.core.changes import Change
from reconciler.core.findings import Finding
from reconciler.core.objects import Json, Key
from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired, TargetKinds
from reconciler.remediation.fleet import FleetNode
from reconciler.remediation.maintenance_progress import WorkProgress
from reconciler.state.controls import Controls
from reconciler.state.inventory import Inventory, Origin
from reconciler.state.ledger import Ledger
from reconciler.targets.change_set import ChangeSet
from reconciler.targets.other_scheduler import OtherScheduler
from reconciler.targets.outcome import Outcome
from reconciler.targets.sync_overrides import Overrides
from reconciler.targets.waits import Waiter
from reconciler.workloads.health import ObjectHealth

if TYPE_CHECKING:
    from reconciler.targets.applier import Applier

# Returns the cluster as it would be after a sync.
ClusterProjection = Callable[[Cluster], Cluster]
# The files of a new repository, each as a list of documents, and the findings of the import.
ImportedFiles = tuple[Mapping[str, list[Json]], list[Finding]]


class Target(TargetKinds, Protocol):
    """The interface for one type of target, such as Kubernetes, with the operations that need no connection.

    A module that implements this interface must not import a client library, because offline commands load
    every target.
    """

    title: str  # its name in messages
    suspension_effect: str  # what stops happening while fault handling is suspended
    exporters: Mapping[str, Callable[[Desired], str]]  # by the value of `render --target`
    importers: Mapping[str, Callable[[Document], ImportedFiles]]  # by the name of the option of `import`

    def check_selected(self, desired: Desired, *, is_selected: bool) -> None:
        """Raise a `Failure` if this target is selected, or left out, in a way that makes a sync impossible.

        `is_selected` says whether the command connects to this target. For example, a revision that declares
        a Slurm cluster cannot be synced without a connection to Slurm.
        """

    def changes_between(self, base: Desired, desired: Desired) -> list[Change]:
        """Return what a sync of revision `desired` would change if this target matched revision `base`."""

    def review_offline(self, base: Desired, desired: Desired, outcome: Outcome) -> None:
        """Run this target's checks for `plan --base`, without a cluster, and add the results to `outcome`."""


class TargetPlan(Protocol):
    """Everything that one sync would do to one target."""

    desired: Desired
    began_at: float
    declarations: list[Change]  # the changes to the pools and policies that the inventory stores

    @property
    def inventory(self) -> Inventory | None:
        """The inventory that is stored on the target, or None if the application has never been synced."""

    @property
    def manifests(self) -> Sequence[Manifest]:
        """The objects whose health `sync --wait` waits for."""

    @property
    def compared(self) -> int:
        """The number of objects that were compared field by field to make this plan.

        A high number means that planning used a lot of memory.
        """

    @property
    def has_work(self) -> bool:
        """Whether any change or hook is planned."""

    @property
    def is_idle(self) -> bool:
        """Whether a sync would write nothing, not even the inventory."""

    def change_set(self) -> ChangeSet:
        """Return the planned and skipped changes, and the findings of planning."""

    def settled(self) -> Inventory:
        """Return the inventory that a successful sync would store."""

    def skip_reverts(self, keys: Container[Key]) -> None:
        """Skip reverting the drift of the objects in `keys`, because another program keeps changing them."""

    def with_field_sources(self, changes: Iterable[Change]) -> list[Change]:
        """Return the changes, with each changed field's location (file and line) in the repository added.

        Finding the locations can be slow.
        """


PlanT = TypeVar("PlanT", bound=TargetPlan)
PlanT_co = TypeVar("PlanT_co", bound=TargetPlan, covariant=True)


class TargetPlanner(Protocol[PlanT_co]):
    """Plans the syncs of one application to one target. Planning changes nothing on the target."""

    async def plan(self, desired: Desired, overrides: Overrides, *, preview: bool = False) -> PlanT_co | None:
        """Return the plan for syncing the revision `desired` to this target.

        Return None if the application does not use this target.
        """

    async def close(self) -> None: ...


class WriterLock(Protocol):
    """A lock that allows one writer at a time.

    The holder of the lock gets a handle, such as a client, to write with. The handle stops working when the
    lock is lost.
    """

    note: str  # published for other processes: the error that blocks the holder
    progress: str  # published for other processes: the state of the holder's sync

    @property
    def is_ours(self) -> bool: ...

    def held(self) -> AbstractAsyncContextManager[Any]: ...

    async def keep_leading(self, lead: Callable[[Any], Awaitable[None]]) -> None: ...


@dataclass(frozen=True)
class Leader:
    """The process that holds a `WriterLock`, with the error and progress that the process reports."""

    identity: str
    error: str  # the error that blocks the holder; empty if there is none
    progress: str = ""


class FleetHealth(NamedTuple):
    """The health of the chips, as Kubernetes reports it.

    The field `machines` is empty while the health is unknown.
    """

    machines: Sequence[FleetNode]
    ledger: Ledger
    is_current: bool = True  # false while Kubernetes cannot be read


class FaultStatus(NamedTuple):
    """The state of fault handling on one target."""

    leader: Leader | None
    ledger: Ledger
    machines: Sequence[FleetNode] | None = None  # None if the target cannot see chips
    findings: Sequence[Finding] = ()
    maintenance: Sequence[WorkProgress] = ()


class TextTable(NamedTuple):
    """A table in a target's section of `status`."""

    rows: Sequence[Sequence[str]]  # the first row is the header


# The parts of one line, each a text or a pair of a text and its style.
TextLine = list[str | tuple[str, str]]


class StatusSection(NamedTuple):
    """A target's own section in the output of `status`."""

    text: Sequence[TextLine | TextTable]
    json: Json
    undrained_nodes: Collection[str] = ()  # this target has a job on each of these nodes, or may start one


class FaultLoopContext(NamedTuple):
    """The settings and callbacks that the daemon gives to a target's loop for fault handling."""

    read_fleet: Callable[[], Awaitable[FleetHealth]] | None  # None without Kubernetes
    interval: float
    dry_run: bool
    is_our_source: Callable[[Origin], bool]
    log: Callable[[Sequence[Change], Sequence[Finding]], None]  # takes the results of each pass
    notify: Callable[[str, Change], None]  # takes the name of an event, and the change that caused it
    # Takes the nodes on which the target has or may start a job. None without Kubernetes.
    report_undrained: Callable[[Collection[str]], None] | None = None


class TargetFaultLoop(Protocol):
    """A loop in the daemon that keeps one target's jobs from running on faulty chips."""

    lock_name: str

    @property
    def lock(self) -> WriterLock: ...

    def wake(self, assumed: Inventory | None = None) -> None:
        """Make the loop check for faults now, because a sync has ended.

        In a dry run, the sync stores no inventory. `assumed` is then the inventory that a real sync would
        have stored.
        """

    async def run(self) -> None: ...


class Connection(Protocol[PlanT]):
    """The interface for a connection to one running cluster, such as a Kubernetes or Slurm cluster.

    `str(connection)` returns the name to use for the cluster in messages.
    """

    target: Target
    watches_controls: bool  # if not, the sync loop reads the controls again before it writes

    def for_another_event_loop(self) -> AbstractAsyncContextManager[Self]: ...

    # Stored state

    async def applications(self) -> list[str]:
        """Return the sorted names of the applications that have an inventory on this target."""

    async def read_inventory(self, application: str) -> Inventory | None: ...

    async def read_controls(self) -> Controls: ...

    async def change_controls(self, change: Callable[[Any], Any]) -> tuple[Controls, Controls] | None:
        """Apply the function `change` to the stored controls, and return the old and the new controls.

        Return None, and change nothing, if this target's controls are stored on another target.
        """

    async def change_ledger(self, change: Callable[[Ledger], Ledger]) -> tuple[Ledger, Ledger] | None:
        """Apply the function `change` to the stored ledger, and return the old and the new ledger.

        Return None, and change nothing, if this target's ledger is stored on another target.
        """

    async def watch_controls(self, changed: Callable[[], None]) -> None:
        """Watch the stored controls, and call `changed` whenever they change.

        If this target does not support watching, return immediately.
        """

    async def restore_state(self, application: str) -> None:
        """Write each stored document again that an earlier read has found to be lost.

        The sync loop calls this after every sync attempt, while it holds the sync lock.
        """

    # Locking

    def sync_lock(self, application: str) -> WriterLock: ...

    def with_lock_handle(self, handle: Any) -> Self:
        """Return a connection for writing, which works only while the sync lock is held.

        `handle` is the value that the caller received when it acquired the lock returned by `sync_lock`.
        """

    async def sync_leader(self, application: str) -> Leader | None: ...

    # Planning and applying

    def planner(
        self, application: str, loader: Loader, on_drift: Callable[[], None] | None
    ) -> TargetPlanner[PlanT]:
        """Return a planner for the application's syncs to this target.

        If the callback `on_drift` is given, the planner can watch live objects and call `on_drift` when one
        changes.
        """

    async def is_stale(self, plan: PlanT) -> bool:
        """Return whether another sync has changed the inventory since the plan was made."""

    def applier(self, plan: PlanT, reason_to_stop: Callable[[], str]) -> "Applier[PlanT, Any]":
        """Return the `Applier` that applies `plan` to this target.

        The applier calls `reason_to_stop` while waiting for objects, and stops if the returned text is not
        empty.
        """

    async def read_health(
        self, application: str, objects: Iterable[tuple[str, Key]]
    ) -> list[ObjectHealth] | None:
        """Return the health of each object in `objects`, which are pairs of an apiVersion and a key.

        Return None if the objects of this target have no health status.
        """

    async def wait_until_healthy(
        self, application: str, objects: Iterable[tuple[str, Key]], waiter: Waiter
    ) -> None:
        """Wait until the objects are healthy. Raise `WaitError` if an object fails or the time runs out."""

    # Faults and status

    def projection(self, plan: PlanT) -> ClusterProjection:
        """Return a function that predicts the state of the Kubernetes cluster after this sync."""

    async def preview(self, plan: PlanT, projection: ClusterProjection, outcome: Outcome) -> None:
        """Add to `outcome` how the plan would affect capacity and fault handling.

        The `plan` command calls this method. `projection` predicts the state of Kubernetes after the sync.
        """

    async def handle_faults(self, application: str, outcome: Outcome) -> None:
        """Run fault handling one time, and add the results to `outcome`.

        The `sync` command uses this.
        """

    async def wait_for_planned_work(
        self, plan: PlanT, waiter: Waiter, outcome: Outcome, *, wait: bool
    ) -> None:
        """Wait for the application's rollouts, and if `wait` is true also for its drains and maintenance.

        The `sync` command calls this after `handle_faults`, without the sync lock.
        """
        return

    def fault_loop(self, context: FaultLoopContext) -> TargetFaultLoop | None:
        """Return the loop that handles faults on this target while the daemon runs.

        Return None if the daemon's main fault loop already covers this target.
        """

    def other_scheduler(self) -> OtherScheduler | None:
        """Return this target's part of `hold`, `release` and `explain`. Kubernetes returns None."""
        return None

    async def fault_status(self) -> FaultStatus: ...

    async def status_section(self) -> StatusSection | None: ...
