"""What we store beside our file on the Slurm controller."""

from typing import Literal

from reconciler.core.objects import Key
from reconciler.state.controls import Controls, Suspension
from reconciler.state.inventory import Inventory, Origin
from reconciler.state.ledger import Ledger
from reconciler.state.records import Record
from reconciler.targets.slurm import items

Reload = Literal["reconfigure", "restart"]


class Held(Record):
    """An item that a repository has declared."""

    kind: str
    name: str
    account: str = ""
    values: dict[str, str] = {}  # as last applied; for scripts, their digests
    made: bool = False  # by us, so that it may be pruned

    @property
    def key(self) -> Key:
        return items.key(self.kind, self.name, self.account)


class SlurmInventory(Inventory):
    VERSION = 1

    name: str
    with_kubernetes: bool = False  # which then has the controls and the Lease
    items: tuple[Held, ...] = ()
    files: str = ""  # a digest of the operator's, when slurmctld was last seen to have loaded them
    # What it showed under these defaults of theirs. That tells drift in what git leaves unsaid.
    defaults: str = ""
    shown: dict[str, dict[str, str]] = {}  # by partition, and the settings under ""
    # It shows a new value as soon as it has read it, so we remember those that it started with.
    booted: str = ""
    in_force: dict[str, str] = {}
    owed: Reload | None = None  # from before our file is replaced until it is loaded

    def is_of(self, name: str, origin: Origin) -> bool:
        return self.name == name and origin.includes_all_of(self.origin)

    @property
    def size(self) -> int:
        return len(self.items)


class SlurmControls(Controls):
    VERSION = 1

    faults: Suspension | None = None

    @property
    def ledger(self) -> Ledger:
        """A ledger that contains only the suspension of fault handling."""
        return Ledger(suspended=self.faults)
