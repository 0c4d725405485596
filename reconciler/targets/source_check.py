"""Checks that an application is synced from one source only.

Otherwise, two repositories would prune each other's objects.
"""

from reconciler.core.errors import Failure
from reconciler.desired.model import Desired
from reconciler.state.inventory import Inventory


def check_source(desired: Desired, inventory: Inventory | None) -> None:
    """Raise a `Failure` if the application was last synced from a source that `desired` does not include."""
    if inventory and not desired.revision.origin.includes_all_of(inventory.origin):
        message = (
            f"application {desired.name} is synced from {inventory.origin}, not {desired.revision.origin}; "
            "choose another --name, or give --adopt to sync it from the new source"
        )
        raise Failure("other-source", message)
