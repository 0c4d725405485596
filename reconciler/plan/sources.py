"""Each name is synced from one source, or two repositories would prune each other."""

from reconciler.spec.documents import Desired
from reconciler.spec.findings import Failure
from reconciler.spec.inventory import Inventory


def check_source(desired: Desired, inventory: Inventory | None) -> None:
    if inventory and not desired.revision.origin.continues(inventory.origin):
        message = (
            f"the name {desired.name} is synced from {inventory.origin}, not {desired.revision.origin}; "
            "choose another --name, or hand its objects to this source with --adopt"
        )
        raise Failure("other-source", message)
