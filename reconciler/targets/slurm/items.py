"""Represents Slurm's configuration as items, which are the units that a sync compares and changes.

An item is, for example, one setting, one partition or one account. Each item has a key and normalized values.
The values use Slurm's field names, such as `MaxTime`.
"""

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
    Partition,
    Qos,
    Scheduling,
    SlurmCluster,
    SlurmKey,
    SlurmModel,
    User,
)

TARGET = GROUP = "slurm"

# The kinds of items.
SETTING = "Setting"
PARTITION = "Partition"
SCRIPTS = "Scripts"
QOS = "QOS"
ACCOUNT = "Account"
USER = "User"
DATABASE_KINDS = (QOS, ACCOUNT, USER)  # stored in slurmdbd; in the order in which they are created

# Kinds that appear in changes, but are never declared.
FILE = "File"
NODE = "Node"
JOB = "Job"

VALUE = "value"  # the name of a setting's only field
PHASES = ("Prolog", "Epilog")
ENFORCE = "AccountingStorageEnforce"

Values = Mapping[str, str]


def _index_keys(*models: type[SlurmModel], **extra: value_formats.Normalizer) -> dict[str, SlurmKey]:
    slurm_keys = [slurm_key for model in models for _, slurm_key in model.slurm_keys()]
    slurm_keys += [SlurmKey(name, normalize) for name, normalize in extra.items()]
    return {slurm_key.name.lower(): slurm_key for slurm_key in slurm_keys}


# For each kind of item: the keys that we know, by their names in lower case.
SLURM_KEYS = {
    SETTING: _index_keys(Accounting, Scheduling, **dict.fromkeys(PHASES, str)),
    PARTITION: _index_keys(Partition, Nodes=str, Default=value_formats.yes_or_no),
    QOS: _index_keys(Qos),
    ACCOUNT: _index_keys(Account),
    USER: _index_keys(User, Default=value_formats.yes_or_no),
}


def key(kind: str, name: str, account: str = "") -> Key:
    """Return the key that identifies something in Slurm, such as a setting, a partition or a user.

    `account` is given only for a user. The account's name becomes the namespace of the key.
    """
    return Key(GROUP, kind, account, name)


def normalize_values(kind: str, pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Normalize the keys and values that were read from Slurm or from a file.

    If a key is repeated, its last value is used. Unknown keys and invalid values are kept unchanged.
    """
    by_lower_name: dict[str, tuple[str, str]] = {}
    for name, value in pairs:
        by_lower_name[name.lower()] = name, value
        if slurm_key := SLURM_KEYS[kind].get(name.lower()):
            by_lower_name[name.lower()] = slurm_key.name, value
            with suppress(ValueError):
                by_lower_name[name.lower()] = slurm_key.name, slurm_key.normalize(value)
    return dict(by_lower_name.values())


@dataclass(frozen=True)
class Item:
    """The values of one setting, partition, list of scripts, QOS, account or user."""

    values: Values
    source: Location | None = None
    value_sources: Mapping[str, Location] = field(default_factory=dict)

    def at(self, name: str) -> Location | None:
        """Return the file and line in git that declare the field `name` of this `Item`.

        If the field has no location of its own, return the location of the whole `Item`, such as the
        partition.
        """
        return self.value_sources.get(name, self.source)


Items = Mapping[Key, Item]


@dataclass(frozen=True)
class DesiredSlurm:
    """What a revision declares for Slurm.

    This object contains the `SlurmCluster`, and the settings, partitions, scripts and accounts that are
    rendered from that `SlurmCluster`.
    """

    cluster: SlurmCluster
    items: Items
    at: Callable[..., Location]  # returns the location of a field of the spec, given its path in snake_case

    @property
    def size(self) -> int:
        return len(self.items)

    @property
    def on_vertex(self) -> bool:
        return self.cluster.spec.platform == "vertex"

    @property
    def is_synced(self) -> bool:
        return not self.on_vertex

    @property
    def pools(self) -> set[str]:
        """The names of the NodePools that the cluster uses."""
        spec = self.cluster.spec
        login = [spec.login_node_pool_id] if spec.login_node_pool_id else []
        return {*login, *(pool for partition in spec.partitions for pool in partition.node_pool_ids)}

    @property
    def sets_default_partition(self) -> bool:
        spec = self.cluster.spec
        return bool(spec.default_partition_id) or any(partition.default for partition in spec.partitions)

    def setting(self, name: str) -> str | None:
        """Return the normalized value of a slurm.conf setting, or None if the setting is not in git."""
        item = self.items.get(key(SETTING, name))
        return item.values[VALUE] if item else None


def slurm_of(desired: Desired) -> DesiredSlurm | None:
    """Return what the revision declares for Slurm, or None if no SlurmCluster is declared."""
    state = desired.targets.get(TARGET)
    return state if isinstance(state, DesiredSlurm) else None


def of_kind(items: Items, kind: str) -> dict[str, Item]:
    """Return the entries of `items` that have the given kind, such as all partitions, keyed by name."""
    return {item_key.name: item for item_key, item in items.items() if item_key.kind == kind}
