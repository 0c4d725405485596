"""The ledger: the stored record of a cluster's faults, isolations and moves.

All times are Unix timestamps in seconds. If a field has a pydantic alias, the field is stored under that
alias, so the alias must not change.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

from pydantic import Field

from reconciler.state.controls import Suspension
from reconciler.state.maintenance import NodeProgress, ProcedureStatus
from reconciler.state.records import Record, StoredDocument, added_field, note_field

# What a fault means for the pods on the chip or node, the most serious first. `latched` means that the Device
# Plugin keeps the chip out of use until somebody releases it.
FaultEffect = Literal[
    "lost", "unhealthy", "latched", "pre-separated", "sub-health", "network", "resetting", "notice"
]
CauseKind = Literal["lost", "fault", "isolated", "degraded", "reset", "maintenance"]  # why a pod has to move
IsolationMethod = Literal[
    "taint", "public fault", "Device Plugin"
]  # what keeps new pods off an isolated chip
MoveState = Literal["planned", "waiting", "blocked", "issued", "done", "dropped"]


class Fault(Record):
    """One fault of a chip or a node, as reported by one health source."""

    chip: str  # empty for the whole node
    source: str  # the name of a health source, or of one of its reporters
    effect: FaultEffect
    level: str = ""
    code: str = ""
    raised_at: float | None = None  # by the reporter's clock
    policy: str = Field(default="", alias="rule")  # the ChipPolicy that set the level, with its file and line

    @property
    def identity(self) -> tuple[str, str, str]:
        """The key by which the same fault is recognised in a later health report of the same node."""
        return self.chip, self.source, self.code or self.effect

    @property
    def is_fatal(self) -> bool:
        """Whether this fault makes the chip or node unusable for all pods."""
        return self.effect in ("lost", "unhealthy", "latched")

    def __str__(self) -> str:
        return f"{self.level or self.effect} {self.code}".rstrip()


class FaultOccurrence(Record):
    """One occurrence of a fault.

    The occurrence begins when the reconciler first sees the fault, and ends when the health report no longer
    shows the fault.
    """

    node: str
    fault: Fault
    began_at: float
    # When it began to count for escalation and the circuit breaker. None during maintenance or a boot.
    counts_from: float | None = None
    ended_at: float | None = None
    forgiven: bool = False  # the chip was released afterwards, so escalation no longer counts it
    acknowledged: bool = False  # `resume` was run afterwards, so the circuit breaker no longer counts it
    reset_tried: bool = False  # its chips have been drained for a hot reset, which is tried only once


class Isolation(Record):
    """The record of one isolation: a chip or node that the reconciler keeps new pods off."""

    node: str
    chip: str  # empty for the whole node
    cause: Literal["fault", "escalation", "hold", "policy", "reset"]  # `policy` is a hold declared in git
    reason: str
    policy: str = Field(default="", alias="rule")  # the ChipPolicy that asks for it, with its file and line
    moves_pods: bool = Field(default=False, alias="vacate")  # the pods that use the chip have to leave too
    since: float
    clean_since: float | None = None  # since when an escalated chip has had no fault
    until: float | None = None  # None while it is active
    outcome: str = ""  # why it ended
    needs_burn_in: bool = added_field(False)  # cleared when the end of the isolation has started the test
    # The numbers by which holds in git name the chip, if the chip has been renumbered since.
    declared_numbers: tuple[int, ...] = added_field(())

    @property
    def numbers_in_git(self) -> tuple[int, ...]:
        """The numbers by which the holds of ChipPolicies name the chip."""
        return self.declared_numbers or (int(self.chip.rpartition("-")[2]),)

    def held_as(self, numbers: Iterable[int]) -> Self:
        """Return a copy for which `numbers_in_git` is `numbers`."""
        plain, declared = self.with_changes(declared_numbers=()), tuple(sorted(set(numbers)))
        return plain if declared == plain.numbers_in_git else self.with_changes(declared_numbers=declared)

    @property
    def identity(self) -> tuple[str, str, str]:
        """A key that identifies this isolation among the active isolations."""
        return self.node, self.chip, self.cause

    @property
    def location(self) -> str:
        """The text that names the isolated node or chip in messages."""
        return f"{self.node} {self.chip}".rstrip()


class SchedulerLag(Record):
    """A node on which `allocatable`, or a scheduler's own view of the chips, is behind the health report."""

    node: str
    allocatable: int
    expected: int  # the `allocatable` that the health report allows
    since: float  # when the reconciler first saw these two numbers
    schedulers: tuple[str, ...] = ()  # the node is tainted until these schedulers avoid its unhealthy chips
    is_plugin_ready: bool = True  # whether the device plugin's pod was Ready at the last decision
    does_plugin_tolerate: bool | None = None  # whether that pod tolerates the taint; None if none was seen
    restart_until: float | None = None  # until then, `allocatable` may not show a restart of the plugin


class PublicFault(Record):
    """A message that tells ClusterD to treat a chip as faulty, or as recovered.

    The ledger keeps this record until ClusterD confirms the `recover` message. Without that message, ClusterD
    would treat the chip as faulty forever.
    """

    id: str
    node: str
    chip: str
    resource: str
    code: str
    assertion: Literal["occur", "recover"]
    sent_at: float


class BreakerTrip(Record):
    """When and why the circuit breaker tripped."""

    at: float
    reason: str


class PodRecord(Record):
    """The base class of `Move` and `SkippedEviction`.

    The record identifies a pod, and says why the pod should be moved.
    """

    namespace: str
    workload: str  # as `Kind/name`
    workload_uid: str
    workload_api_version: str = ""
    pod: str
    uid: str
    node: str
    chips: tuple[str, ...]
    cause: CauseKind = "fault"
    report: str = ""  # who reported the cause
    fault: str
    policy: str = ""  # the label, annotation or policy that allows or forbids the move
    reason: str  # why the record is in its current state
    noticed_at: float


class SkippedEviction(PodRecord):
    """A decision not to evict a pod, although the pod is on a faulty or isolated chip or node."""

    until: float | None = None  # when the pod or the cause went away


class CreationCutoff(Record):
    """The data that is needed to distinguish replacement pods from the pods that existed before an eviction.

    Only the pods' creation timestamps and UIDs are used, because the reconciler's clock can differ from the
    API server's clock.
    """

    newest: str  # the latest creationTimestamp of the pods that existed
    uids: tuple[str, ...]  # the shortened UIDs of the pods that were created in that second


class PodGrouping(Record):
    """Which pods depend on each other, and so are evicted together."""

    labels: dict[str, str] = {}  # the namespace's pods with these labels; if empty, all the workload's pods
    size: int = 0


class Surge(Record):
    """The progress of a replacement that is started while the old pod still serves."""

    cutoff: CreationCutoff  # the replacement is created after this
    ready_pods: int  # how many pods of the Deployment were Ready before; the eviction leaves no fewer
    detached_at: float | None = None  # when the old pod was detached from its ReplicaSet
    replacement: str = ""
    replacement_uid: str = ""
    node: str = ""  # of the replacement
    placed_at: float | None = None  # when a replacement last got a node
    ready_at: float | None = None  # when the reconciler first saw the replacement Ready
    is_overdue: bool = False  # the replacement has missed a deadline
    failure: str = ""  # why the replacement was given up
    awaits_hand_back: bool = False  # the move is dropped, and its pod is still detached


class SurgeTimes(NamedTuple):
    """What is shown of a move that starts its replacement first, also after the move has settled."""

    detached_at: float | None
    ready_at: float | None


class Move(PodRecord):
    """The record of one move, from the decision to evict a pod until the replacement pod is Ready."""

    mode: Literal["grace", "force"]
    state: MoveState
    group: PodGrouping | None = None
    watched: bool = True  # we watch the workload's kind, so we would see the workload being deleted
    stranded: bool = False  # somebody else evicted the pod, and it is stuck terminating on a lost node
    attempt: int = 1  # how many moves in a row this replica has needed; `resume` sets it to 0
    not_before: float = 0  # the end of its back-off
    visible_at: float | None = None  # when Volcano could first see the fault
    # These are set when the eviction is planned.
    leader_uid: str = Field(default="", alias="wave")  # the UID of the first pod of its eviction group
    cohort: CreationCutoff | None = None  # only on the move of that first pod
    retries: int = 0  # the retries that the job will have used after the eviction
    force_after: float = 0  # seconds that the evicted pod may take to terminate
    place_within: float = 0  # seconds that the replacement may take to get a node
    ready_within: float = 0  # seconds that the replacement may take to be Ready
    # These are set as the move proceeds.
    issued_at: float | None = None
    forced: bool = False
    gone_at: float | None = None
    lingering: bool = False  # the pod is stuck on a lost node, so its group no longer counts for `maxMoves`
    stalled: Literal["", "unplaced", "unready"] = ""  # which deadline the replacement has missed
    done_at: float | None = None
    replacement: str | None = None
    replacement_uid: str | None = None
    # These are for the voluntary move of a Deployment's pod.
    surge: Surge | None = added_field(None)  # set if the replacement is started first
    evicts_first: str = added_field("")  # why it is not, until the move ends
    detach_refused_at: float | None = added_field(None)  # when the API server refused to detach the pod
    # This takes the place of `surge` in a settled move. It is stored in the ledger's notes.
    past_surge: SurgeTimes | None = Field(default=None, exclude=True)

    @property
    def surge_times(self) -> SurgeTimes | None:
        """The times to show if the replacement is or was started first. No decision may depend on them."""
        return SurgeTimes(self.surge.detached_at, self.surge.ready_at) if self.surge else self.past_surge

    @property
    def is_replacing(self) -> bool:
        """Whether the pod is detached and not yet evicted, so that it runs beside its replacement."""
        is_detached = self.surge is not None and self.surge.detached_at is not None and not self.surge.failure
        return is_detached and self.issued_at is None and not self.closed

    @property
    def needs_resume(self) -> bool:
        """Whether the replacement was given up, and `resume` has not reset `attempt` since."""
        return bool(self.surge and self.surge.failure) and self.attempt > 1

    @property
    def was_refused(self) -> bool:
        """Whether the reconciler tried to evict the pod, and the API server refused."""
        return self.state == "blocked" and bool(self.leader_uid)

    @property
    def is_leader(self) -> bool:
        """Whether this move's pod is the first pod of its eviction group.

        This is False until the eviction has been planned.
        """
        return self.uid == self.leader_uid

    @property
    def closed(self) -> bool:
        """Whether the move has ended."""
        return self.state in ("done", "dropped")

    @property
    def settled(self) -> bool:
        """Whether the move needs no more work: the move has ended, and any evicted pod no longer exists.

        An evicted pod can still exist after its replacement is Ready. The reconciler might then still have to
        force-delete the evicted pod. The pod of a dropped move may have to be handed back to its ReplicaSet.
        """
        if self.surge and self.surge.awaits_hand_back:
            return False
        return self.closed and (self.issued_at is None or self.gone_at is not None)

    @property
    def voluntary(self) -> bool:
        """Whether the move is voluntary, which means that the pod still works on its current chips."""
        return is_voluntary(self.cause)


class _LedgerNotes(StoredDocument):
    past_surges: dict[str, SurgeTimes] = note_field()  # by pod UID


class Ledger(StoredDocument):
    """The stored state of fault handling, which must survive a restart of the reconciler.

    A cluster has one ledger.
    """

    VERSION = 4

    episodes: tuple[FaultOccurrence, ...] = ()
    isolations: tuple[Isolation, ...] = ()
    public_faults: tuple[PublicFault, ...] = ()
    breaker: BreakerTrip | None = None
    suspended: Suspension | None = None
    skipped_evictions: tuple[SkippedEviction, ...] = Field(default=(), alias="stays")
    moves: tuple[Move, ...] = ()
    scheduler_lags: tuple[SchedulerLag, ...] = added_field(())
    procedures: tuple[ProcedureStatus, ...] = added_field(())
    node_progress: tuple[NodeProgress, ...] = added_field(())  # the ended records come first
    # By node and chip name, for the nodes whose chips can get other numbers.
    chip_uuids: dict[str, dict[str, str]] = added_field({})

    @property
    def format_version(self) -> int:
        if self.chip_uuids or any(isolation.declared_numbers for isolation in self.isolations):
            return 4
        needs_burn_in = any(isolation.needs_burn_in for isolation in self.isolations)
        has_surges = any(move.surge or move.evicts_first for move in self.moves)
        if self.procedures or self.node_progress or has_surges or needs_burn_in:
            return 3
        return 2 if self.scheduler_lags else 1

    def dump_notes(self) -> str:
        past_surges = {move.uid: move.past_surge for move in self.moves if move.past_surge}
        return _LedgerNotes(past_surges=past_surges).dump_notes()

    def with_notes(self, text: str) -> Self:
        past_surges = _LedgerNotes().with_notes(text).past_surges
        if not past_surges:
            return self
        moves = (move.with_changes(past_surge=past_surges.get(move.uid)) for move in self.moves)
        return self.with_changes(moves=tuple(moves))

    @property
    def nodes_in_progress(self) -> list[NodeProgress]:
        """The records of the planned work on nodes that has not ended."""
        return [progress for progress in self.node_progress if progress.ended_at is None]

    @property
    def is_halted(self) -> bool:
        """Whether the circuit breaker or a suspension stops evictions and automatic isolations."""
        return bool(self.breaker or self.suspended)

    @property
    def active_isolations(self) -> list[Isolation]:
        """The isolations that have not ended."""
        return [isolation for isolation in self.isolations if isolation.until is None]

    @property
    def isolated_chips(self) -> dict[str, set[str]]:
        """A mapping from each node name to the isolated chips of that node.

        Isolations whose cause is `fault` are left out. The mapping includes holds, chips with repeated or
        long faults (escalations), and chips that are isolated for a hot reset.
        """
        chips: dict[str, set[str]] = {}
        for isolation in self.active_isolations:
            if isolation.cause != "fault":
                chips.setdefault(isolation.node, set()).add(isolation.chip)
        return chips

    @property
    def open_moves(self) -> list[Move]:
        """The moves that have not ended."""
        return [move for move in self.moves if not move.closed]

    @property
    def is_quiet(self) -> bool:
        """Whether fault handling has nothing in progress.

        This means that the ledger has no active fault, isolation, public fault, skipped eviction or move.
        """
        return (
            not (self.active_isolations or self.public_faults)
            and all(occurrence.ended_at is not None for occurrence in self.episodes)
            and all(skipped.until is not None for skipped in self.skipped_evictions)
            and all(move.settled for move in self.moves)
        )


def is_voluntary(cause: CauseKind) -> bool:
    """Return whether a move for the reason `cause` is voluntary, which means that the pod still works.

    In a voluntary move, the pod is always evicted gracefully. The pod is evicted only if the replacement pod
    is certain to be scheduled.
    """
    return cause not in ("lost", "fault")
