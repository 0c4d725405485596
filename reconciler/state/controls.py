"""The controls: the suspensions and rollbacks that an operator has asked for.

They are stored separately from the inventories, because only the holder of the Lease may write an inventory.
"""

from reconciler.state.records import Record, StoredDocument

ALL_APPLICATIONS = "*"


class Suspension(Record):
    """An operator's request to pause syncing or fault handling, with its time and reason."""

    at: float
    reason: str


class RollbackPin(Record):
    """A rollback: `revision` is synced for as long as the branch is at one of the commits in `over`."""

    revision: str
    over: tuple[str, ...]
    at: float
    open: bool = False  # True until the sync loop has added the branch's current commit to `over`


class Controls(StoredDocument):
    """The suspensions and rollback pins of all applications."""

    VERSION = 1

    suspended: dict[str, Suspension] = {}  # by application
    pins: dict[str, RollbackPin] = {}

    def suspension_of(self, name: str) -> Suspension | None:
        """Return the application's own suspension, or else the suspension of all applications."""
        return self.suspended.get(name) or self.suspended.get(ALL_APPLICATIONS)

    def closed_pin(self, name: str) -> RollbackPin | None:
        """Return the application's pin with `open` unset, so that it covers only the commits in `over`.

        Every command except `run` reads pins this way. Only `run` knows which commit the branch is really at.
        """
        return self.pins[name].with_changes(open=False) if name in self.pins else None

    def with_pin(self, name: str, pin: RollbackPin | None) -> "Controls":
        """Return a copy in which the application's pin is set, or is removed if `pin` is None."""
        others = {other: existing for other, existing in self.pins.items() if other != name}
        return self.with_changes(pins=others | ({name: pin} if pin else {}))
