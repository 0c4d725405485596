"""The operator's hold on sync. It is apart from the inventories, which only a Lease's holder writes."""

from reconciler.state.records import Record, Stored

EVERY_NAME = "*"


class Suspension(Record):
    at: float
    reason: str


class Pin(Record):
    """A rollback: this revision is synced for as long as the branch is at one of `over`."""

    revision: str
    over: tuple[str, ...]
    at: float
    open: bool = False  # a running loop has yet to add the commit that it sees


class Controls(Stored):
    VERSION = 1

    suspended: dict[str, Suspension] = {}  # by name
    pins: dict[str, Pin] = {}

    def suspension_of(self, name: str) -> Suspension | None:
        return self.suspended.get(name) or self.suspended.get(EVERY_NAME)

    def closed_pin(self, name: str) -> Pin | None:
        """For all but the loop, whose commit alone shows where the branch stands."""
        return self.pins[name].but(open=False) if name in self.pins else None

    def with_pin(self, name: str, pin: Pin | None) -> "Controls":
        others = {key: each for key, each in self.pins.items() if key != name}
        return self.but(pins=others | ({name: pin} if pin else {}))
