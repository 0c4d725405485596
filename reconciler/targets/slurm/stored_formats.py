"""The formats in which the inventory and the controls are stored on the Slurm controller."""

from typing import Literal

from reconciler.core.objects import Key
from reconciler.state.controls import Controls, Suspension
from reconciler.state.inventory import Inventory, Origin
from reconciler.state.ledger import Ledger
from reconciler.state.records import Record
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

    VERSION = 2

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

    def is_of(self, name: str, origin: Origin) -> bool:
        """Return whether this inventory belongs to the application `name` and the repository `origin`."""
        return self.name == name and origin.includes_all_of(self.origin)

    @property
    def size(self) -> int:
        return len(self.items)


class SlurmControls(Controls):
    """The controls that are stored on the Slurm controller.

    Unlike the controls in Kubernetes, these controls also record whether fault handling is suspended.
    """

    VERSION = 1

    faults: Suspension | None = None

    @property
    def ledger(self) -> Ledger:
        """A `Ledger` that says whether fault handling is suspended, and is otherwise empty."""
        return Ledger(suspended=self.faults)
