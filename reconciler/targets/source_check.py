"""Checks that an application is always synced from the same source.

If two repositories were synced under one application name, each would prune the other's objects.
"""

from reconciler.core.errors import Failure
from reconciler.desired.model import Desired
from reconciler.state.inventory import Inventory


def check_source(desired: Desired, inventory: Inventory | None) -> None:
    """Raise a `Failure` if the application was last synced from a different repository or path.

    A new source is accepted if it includes all the paths of the previous source, which `inventory` records.
    """
    if inventory and not desired.revision.origin.includes_all_of(inventory.origin):
        message = (
            f"application {desired.name} is synced from {inventory.origin}, not {desired.revision.origin}; "
            "choose another --name, or give --adopt to sync this application from the new source"
        )
        raise Failure("other-source", message)
