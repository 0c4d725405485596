"""The formats in which the inventory, the controls and the requeues are stored on the Slurm controller."""

from typing import Literal, Self

from reconciler.core.objects import Key
from reconciler.state.controls import Controls, Suspension
from reconciler.state.inventory import Inventory, Origin
from reconciler.state.ledger import BreakerTrip, FaultOccurrence, Isolation, Ledger
from reconciler.state.records import Record, StoredDocument, added_field
from reconciler.targets.slurm import items

Reload = Literal["reconfigure", "restart"]


class InventoryItem(Record):
    """The inventory's record of one setting, partition, list of scripts, QOS, account or user."""

    kind: str
    name: str
    account: str = ""
    values: dict[str, str] = {}  # as last applied; for scripts, their digests
    made: bool = False  # whether we created it; a QOS, account or user is pruned only if we did

    @property
    def key(self) -> Key:
        return items.key(self.kind, self.name, self.account)


class SlurmInventory(Inventory):
    """The record of what an application has applied to a Slurm cluster."""

    VERSION = 4

    name: str
    with_kubernetes: bool = False  # if true, Kubernetes stores the controls and the Lease
    items: tuple[InventoryItem, ...] = ()
    # The digest of the unmanaged configuration files, when slurmctld was last seen to have loaded them.
    files: str = ""
    # The digest of the unmanaged lines that set defaults. `shown` is valid only while they stay the same.
    defaults: str = ""
    # The baseline: the values that slurmctld reported after it loaded the files. It is used to find drift
    # in fields that git does not set. The keys are partition names, and "" for the settings.
    shown: dict[str, dict[str, str]] = {}
    # The boot time of slurmctld, and the startup settings that it had then. They are stored because slurmctld
    # reports a new value as soon as it has read it, although the value takes effect only at a restart.
    booted: str = ""
    in_force: dict[str, str] = {}
    # The pending reload. It is set before the managed file is replaced, and cleared when the file is loaded.
    owed: Reload | None = None

    @property
    def format_version(self) -> int:
        # Formats 3 and 4 have the fields that came with formats 4 and 5 of the Kubernetes inventory.
        if (shared := super().format_version) > 3:
            return shared - 1
        return 2 if self.newest_revision else 1

    def is_of(self, name: str, origin: Origin) -> bool:
        """Return whether this inventory belongs to the application `name` and the repository `origin`."""
        return self.name == name and origin.includes_all_of(self.origin)

    @property
    def size(self) -> int:
        return len(self.items)


class SlurmControls(Controls):
    """The controls that are stored on the Slurm controller.

    Unlike the controls in Kubernetes, these controls also have the part of a ledger that only a person may
    change: the suspension of fault handling, the holds and the tripped circuit breaker.
    """

    VERSION = 2

    faults: Suspension | None = None
    holds: dict[str, Isolation] = added_field({})  # by node and chip
    breaker: BreakerTrip | None = added_field(None)
    outages: tuple[FaultOccurrence, ...] = added_field(())  # the nodes that have tripped the circuit breaker

    @property
    def format_version(self) -> int:
        return 2 if self.holds or self.breaker or self.outages else 1

    @property
    def ledger(self) -> Ledger:
        """The part of a ledger that these controls store."""
        return Ledger(
            suspended=self.faults,
            isolations=tuple(self.holds.values()),
            breaker=self.breaker,
            episodes=self.outages,
        )

    def with_ledger(self, ledger: Ledger) -> Self:
        """Return a copy that stores its part of `ledger`."""
        return self.with_changes(
            faults=ledger.suspended,
            holds={hold.location: hold for hold in ledger.active_isolations},
            breaker=ledger.breaker,
            outages=ledger.episodes,
        )


class Requeue(Record):
    """The record of one job that the reconciler has requeued, or was about to requeue."""

    job: str
    user: str
    node: str
    cause: str
    at: float


class SlurmRequeues(StoredDocument):
    """The most recent requeues, for `maxMoves` and for `explain`."""

    VERSION = 1

    requeues: tuple[Requeue, ...] = ()
