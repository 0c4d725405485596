"""Each name is synced from one source, or two repositories would prune each other."""

from reconciler.core.errors import Failure
from reconciler.desired.model import Desired
from reconciler.state.inventory import Inventory


def check_source(desired: Desired, inventory: Inventory | None) -> None:
    if inventory and not desired.revision.origin.includes_all_of(inventory.origin):
        message = (
            f"the name {desired.name} is synced from {inventory.origin}, not {desired.revision.origin}; "
            "choose another --name, or hand its objects to this source with --adopt"
        )
        raise Failure("other-source", message)
