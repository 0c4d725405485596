"""The ledger: the cluster's faults, what was decided about them, and the moves. Times are Unix seconds."""

from typing import Literal

from reconciler.state.controls import Suspension
from reconciler.state.records import Record, Stored

# What a fault means for the pods on it, worst first.
Effect = Literal[
    "lost", "unhealthy", "latched", "pre-separated", "sub-health", "network", "resetting", "notice"
]
CauseKind = Literal["lost", "fault", "isolated", "degraded", "reset", "maintenance"]
Means = Literal["taint", "public fault", "Device Plugin"]  # by which an isolation is enforced
MoveState = Literal["planned", "waiting", "blocked", "issued", "done", "dropped"]


class Fault(Record):
    """One thing that one report says is wrong."""

    chip: str  # empty for the whole node
    source: str  # the name of a health source, or of one of its reporters
    effect: Effect
    level: str = ""
    code: str = ""
    raised_at: float | None = None  # by the reporter's clock
    rule: str = ""  # the ChipPolicy that set its level

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.chip, self.source, self.code or self.effect

    @property
    def breaks(self) -> bool:
        """Whether nothing can run on it."""
        return self.effect in ("lost", "unhealthy", "latched")

    def __str__(self) -> str:
        return f"{self.level or self.effect} {self.code}".rstrip()


class Episode(Record):
    """A fault from when we first saw it until its report no longer showed it."""

    node: str
    fault: Fault
    began_at: float
    counts_from: float | None = None  # None while maintenance or a boot excuses it
    ended_at: float | None = None
    forgiven: bool = False  # by a release, for escalation
    acknowledged: bool = False  # by `resume`, for the breaker
    reset_tried: bool = False


class Isolation(Record):
    """A chip or node that we keep new pods off."""

    node: str
    chip: str
    cause: Literal["fault", "escalation", "hold", "policy", "reset"]
    reason: str
    rule: str = ""
    vacate: bool = False
    since: float
    clean_since: float | None = None
    until: float | None = None
    outcome: str = ""

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.node, self.chip, self.cause

    @property
    def place(self) -> str:
        return f"{self.node} {self.chip}".rstrip()


class PublicFault(Record):
    """A message to ClusterD. It is kept until its `recover` is confirmed: nothing else clears the fault."""

    id: str
    node: str
    chip: str
    resource: str
    code: str
    assertion: Literal["occur", "recover"]
    sent_at: float


class Trip(Record):
    at: float
    reason: str


class Subject(Record):
    """A pod that has a cause to move."""

    namespace: str
    workload: str
    workload_uid: str
    workload_api_version: str = ""
    pod: str
    uid: str
    node: str
    chips: tuple[str, ...]
    cause: CauseKind = "fault"
    report: str = ""  # who says so
    fault: str
    policy: str = ""  # what lets us move it, or forbids it
    reason: str
    noticed_at: float


class SkippedEviction(Subject):
    """A decision not to move a pod."""

    until: float | None = None


class Cohort(Record):
    """Tells a workload's later pods from those that it had, by the API server's clock alone."""

    newest: str  # the latest creationTimestamp
    uids: tuple[str, ...]  # the pods created in that second


class Group(Record):
    """Pods that work as one: those of a namespace with these labels, or else all of a workload's."""

    labels: dict[str, str] = {}
    size: int = 0


class Move(Subject):
    """One pod's way off its chips."""

    mode: Literal["grace", "force"]
    state: MoveState
    group: Group | None = None
    watched: bool = True  # whether we would see its workload go
    stranded: bool = False  # somebody else evicted it, and its lost node cannot end it
    attempt: int = 1  # how many moves in a row this replica has needed; `resume` makes it 0
    not_before: float = 0
    visible_at: float | None = None  # when Volcano could first see the fault
    # Set with the intent to evict.
    wave: str = ""  # the UID of the first pod of those that go together
    cohort: Cohort | None = None  # on that first pod's move
    retries: int = 0  # what its job will have spent
    force_after: float = 0  # seconds that the evicted pod may take to end
    place_within: float = 0
    ready_within: float = 0
    # Set as it happens.
    issued_at: float | None = None
    forced: bool = False
    gone_at: float | None = None
    lingering: bool = False  # on a lost node; it gives up its wave's place in `maxMoves`
    stalled: Literal["", "unplaced", "unready"] = ""
    done_at: float | None = None
    replacement: str | None = None
    replacement_uid: str | None = None

    @property
    def closed(self) -> bool:
        return self.state in ("done", "dropped")

    @property
    def settled(self) -> bool:
        """An evicted pod can outlast the start of its replacement, and may yet have to be forced."""
        return self.closed and (self.issued_at is None or self.gone_at is not None)

    @property
    def voluntary(self) -> bool:
        return is_voluntary(self.cause)


class Ledger(Stored):
    VERSION = 1

    episodes: tuple[Episode, ...] = ()
    isolations: tuple[Isolation, ...] = ()
    public_faults: tuple[PublicFault, ...] = ()
    breaker: Trip | None = None
    suspended: Suspension | None = None
    stays: tuple[SkippedEviction, ...] = ()
    moves: tuple[Move, ...] = ()

    @property
    def is_halted(self) -> bool:
        return bool(self.breaker or self.suspended)

    @property
    def isolated(self) -> list[Isolation]:
        return [each for each in self.isolations if each.until is None]

    @property
    def isolated_chips(self) -> dict[str, set[str]]:
        """The chips that are isolated for another cause than a current fault, by node."""
        chips: dict[str, set[str]] = {}
        for isolation in self.isolated:
            if isolation.cause != "fault":
                chips.setdefault(isolation.node, set()).add(isolation.chip)
        return chips

    @property
    def open_moves(self) -> list[Move]:
        return [move for move in self.moves if not move.closed]

    @property
    def is_quiet(self) -> bool:
        """Nothing in it waits for a deadline or an event."""
        return (
            not (self.isolated or self.public_faults)
            and all(each.ended_at is not None for each in self.episodes)
            and all(stay.until is not None for stay in self.stays)
            and all(move.settled for move in self.moves)
        )


def is_voluntary(cause: CauseKind) -> bool:
    """The pod still works where it is, so it leaves gently, and only for a place that is known to exist."""
    return cause not in ("lost", "fault")
