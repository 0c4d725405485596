"""Decides whether a revision is evidence that the objects that it does not declare should be deleted."""

from typing import NamedTuple

from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired
from reconciler.state.inventory import Inventory
from reconciler.targets.sync_overrides import Overrides


class PruneEvidence(NamedTuple):
    """Whether a sync of one revision may delete objects."""

    blocked_reason: str = ""  # empty if the sync may delete objects
    newest_revision: str | None = None  # to store as `Inventory.newest_revision`


async def check_prune_evidence(
    loader: Loader, desired: Desired, inventory: Inventory | None, overrides: Overrides
) -> PruneEvidence:
    """Return whether a sync of `desired` may delete objects. `inventory` is the stored inventory."""
    if desired.revision.uncommitted and not overrides.prune_uncommitted:
        return PruneEvidence(
            "nothing is deleted while the working tree has uncommitted changes; "
            "commit them, or give --prune to delete objects anyway"
        )
    return PruneEvidence()
