"""The inventory: what one name has put in the cluster."""

from collections.abc import Mapping
from functools import cached_property
from operator import attrgetter
from typing import Literal

from reconciler.api.kinds import NodePool
from reconciler.api.policies import ChipPolicy, FaultPolicy
from reconciler.core.objects import Key, group_of
from reconciler.state.records import Record, Stored

Result = Literal["synced", "partial", "failed", "unfinished"]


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
    inert: str = ""  # digest of what we sent that reaches pods only when the object is made

    @cached_property
    def key(self) -> Key:
        return Key(group_of(self.api_version), self.kind, self.namespace, self.name)


class Sync(Record):
    """One line of the history. A sync that is killed stays `unfinished`."""

    at: float
    revision: str | None
    uncommitted: bool = False
    pinned_over: str | None = None
    result: Result
    drift: bool = False  # git had not changed
    changes: dict[str, int] = {}  # those made, by action
    message: str = ""


class Inventory(Stored):
    """Everything that one name put in the cluster, and its last good pools and policies."""

    VERSION = 2

    origin: Origin
    folder: str = ""  # with `namespace`, what another name needs to render this one
    namespace: str = "default"
    revision: str | None = None  # the last commit that was applied whole
    bases: tuple[str, ...] = ()  # kustomizations and charts that were only parts of others
    hook_run: str = ""  # set while a sync that called for hooks has not ended well
    history: tuple[Sync, ...] = ()
    uncommitted: bool = False
    synced_at: float | None = None
    entries: tuple[Entry, ...] = ()
    node_labels: dict[str, dict[str, str]] = {}
    # Its size before the removals that wait. What is made meanwhile must not dilute a mass prune.
    objects_before: int = 0
    nodes_before: int = 0
    pools: tuple[NodePool, ...] = ()
    policies: tuple[FaultPolicy, ...] = ()
    chip_policies: tuple[ChipPolicy, ...] = ()
    sources: dict[str, str] = {}  # the file and line of each rule, by `source_key`

    @property
    def size(self) -> int:
        return len(self.entries)

    @property
    def declarations(self) -> dict[Key, NodePool | FaultPolicy | ChipPolicy]:
        declared: list[NodePool | FaultPolicy | ChipPolicy] = [
            *self.pools,
            *self.policies,
            *self.chip_policies,
        ]
        return {each.key: each for each in declared}


def in_order(entries: Mapping[Key, Entry]) -> tuple[Entry, ...]:
    return tuple(sorted(entries.values(), key=attrgetter("key")))


def source_key(key: Key, *path: str | int) -> str:
    return " ".join(map(str, (key, *path)))
