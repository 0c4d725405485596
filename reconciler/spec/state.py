"""What we store in the cluster. Each format has a version, and every later release must open it."""

from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from reconciler.spec.kinds import FaultPolicy, NodePool
from reconciler.spec.objects import Key, group_of

MoveState = Literal["planned", "waiting", "blocked", "issued", "done"]


class Record(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, extra="forbid", frozen=True)


class Stored(Record):
    """The whole content of one ConfigMap."""

    VERSION: ClassVar[int]


class Origin(Record):
    """Where a name's manifests come from. A clone and its URL have the same `repository`."""

    repository: str
    paths: tuple[str, ...]

    def continues(self, earlier: "Origin") -> bool:
        """A path may be added or widened; losing one would prune what it held."""
        return self.repository == earlier.repository and all(
            any(path == "." or f"{old}/".startswith(f"{path}/") for path in self.paths)
            for old in earlier.paths
        )

    def __str__(self) -> str:
        return f"{self.repository} ({', '.join(self.paths)})"


class Entry(Record):
    """An object that we applied, or were about to."""

    api_version: str
    kind: str
    namespace: str
    name: str
    sent: str = ""  # digest of what we sent
    live: str = ""  # digest of its UID, the fields that we own and their values

    @property
    def key(self) -> Key:
        return Key(group_of(self.api_version), self.kind, self.namespace, self.name)


class Inventory(Stored):
    """Everything that one name put in the cluster, and its last good pools and policies."""

    VERSION = 1

    origin: Origin
    revision: str | None = None  # the last commit that was applied whole
    uncommitted: bool = False
    synced_at: float | None = None
    entries: tuple[Entry, ...] = ()
    node_labels: dict[str, dict[str, str]] = {}
    # Its size before the removals that wait. What is made meanwhile must not dilute a mass prune.
    objects_before: int = 0
    nodes_before: int = 0
    pools: tuple[NodePool, ...] = ()
    policies: tuple[FaultPolicy, ...] = ()


class Cohort(Record):
    """Tells a workload's later pods from those that it had, by the API server's clock alone."""

    newest: str  # the latest creationTimestamp
    uids: tuple[str, ...]  # the pods created in that second


class Move(Record):
    """One pod's way off a faulted chip."""

    namespace: str
    workload: str
    pod: str
    uid: str
    node: str
    chips: tuple[str, ...]
    fault: str
    mode: Literal["grace", "force"]
    state: MoveState
    reason: str
    workload_uid: str
    force_after: float  # seconds that the evicted pod may take to end
    noticed_at: float
    visible_at: float | None = None  # when Volcano could first see the fault
    cohort: Cohort | None = None  # set with the intent to evict
    issued_at: float | None = None
    forced: bool = False
    done_at: float | None = None
    replacement: str | None = None
    replacement_uid: str | None = None


class Ledger(Stored):
    """The cluster's open moves and its latest finished ones."""

    VERSION = 1

    moves: tuple[Move, ...] = ()
