"""Checks that an application is always synced from the same source.

If two repositories were synced under one application name, each would prune the other's objects.
"""

from reconciler.core.errors import Failure
from reconciler.desired.model import Desired
from reconciler.state.inventory import Inventory, Origin


class OtherSource(Failure):
    """The error that is raised when an application was last synced from a different repository or path."""

    def __init__(self, application: str, synced: Origin, requested: Origin) -> None:
        self.application = application
        self.problem = f"application {application} is synced from {synced}, not {requested}"
        advice = "choose another --name, or give --adopt to sync this application from the new source"
        super().__init__("other-source", f"{self.problem}; {advice}")


def check_source(desired: Desired, inventory: Inventory | None) -> None:
    """Raise `OtherSource` if the application was last synced from a different repository or path.

    A new source is accepted if it includes all the paths of the previous source, which `inventory` records.
    """
    if inventory and not desired.revision.origin.includes_all_of(inventory.origin):
        raise OtherSource(desired.name, inventory.origin, desired.revision.origin)
