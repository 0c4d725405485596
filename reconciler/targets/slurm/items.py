"""Slurm's configuration as items: each a key, and values under Slurm's own names, in one spelling."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from reconciler.core.findings import Location
from reconciler.core.objects import Key
from reconciler.desired.model import Desired
from reconciler.targets.slurm.formats import value_formats
from reconciler.targets.slurm.kind import (
    Account,
    Accounting,
    As,
    Part,
    Partition,
    Qos,
    Scheduling,
    SlurmCluster,
    User,
)

TARGET = GROUP = "slurm"
SETTING, PARTITION, SCRIPTS, QOS, ACCOUNT, USER = "Setting", "Partition", "Scripts", "QOS", "Account", "User"
FILE, NODE, JOB = "File", "Node", "Job"
IN_THE_DATABASE = (QOS, ACCOUNT, USER)  # in the order of their making

VALUE = "value"  # a setting's one field
PHASES = ("Prolog", "Epilog")
ENFORCE = "AccountingStorageEnforce"

Values = Mapping[str, str]


def _marks(*parts: type[Part], **more: value_formats.Form) -> dict[str, As]:
    found = [*(mark for part in parts for _, mark in part.marks()), *map(As, more, more.values())]
    return {each.key.lower(): each for each in found}


MARKS = {
    SETTING: _marks(Accounting, Scheduling, **dict.fromkeys(PHASES, str)),
    PARTITION: _marks(Partition, Nodes=str, Default=value_formats.yes_or_no),
    QOS: _marks(Qos),
    ACCOUNT: _marks(Account),
    USER: _marks(User, Default=value_formats.yes_or_no),
}


def key(kind: str, name: str, account: str = "") -> Key:
    return Key(GROUP, kind, account, name)


def normalised(kind: str, pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """What Slurm or a file says. The last of a key holds, and what we do not know stays as it is."""
    found: dict[str, tuple[str, str]] = {}
    for name, value in pairs:
        found[name.lower()] = name, value
        if mark := MARKS[kind].get(name.lower()):
            found[name.lower()] = mark.key, value
            with suppress(ValueError):
                found[name.lower()] = mark.key, mark.form(value)
    return dict(found.values())


@dataclass(frozen=True)
class Item:
    values: Values
    source: Location | None = None
    places: Mapping[str, Location] = field(default_factory=dict)  # of its values

    def at(self, name: str) -> Location | None:
        return self.places.get(name, self.source)


Items = Mapping[Key, Item]


@dataclass(frozen=True)
class DesiredSlurm:
    cluster: SlurmCluster
    items: Items
    at: Callable[..., Location]  # of a field of the spec, by its path in snake_case

    @property
    def size(self) -> int:
        return len(self.items)

    @property
    def on_vertex(self) -> bool:
        return self.cluster.spec.platform == "vertex"

    @property
    def pools(self) -> set[str]:
        spec = self.cluster.spec
        login = [spec.login_node_pool_id] if spec.login_node_pool_id else []
        return {*login, *(pool for each in spec.partitions for pool in each.node_pool_ids)}

    @property
    def names_a_default(self) -> bool:
        spec = self.cluster.spec
        return bool(spec.default_partition_id) or any(each.default for each in spec.partitions)


def slurm_of(desired: Desired) -> DesiredSlurm | None:
    """Return what the revision declares for Slurm, or None if it has no SlurmCluster."""
    state = desired.targets.get(TARGET)
    return state if isinstance(state, DesiredSlurm) else None


def of_kind(items: Items, kind: str) -> dict[str, Item]:
    return {each.name: item for each, item in items.items() if each.kind == kind}
