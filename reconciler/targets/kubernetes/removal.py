"""The part of a Kubernetes plan that describes an object that has left the repository."""

import sys
from dataclasses import dataclass

from reconciler.core.changes import Change
from reconciler.core.resources import Resource
from reconciler.desired import apply_order
from reconciler.state.inventory import InventoryEntry


@dataclass
class Removal:
    """An object that is in the inventory and in the cluster, but that the repository no longer declares."""

    entry: InventoryEntry
    resource: Resource
    uid: str
    change: Change | None  # None if the object is kept
    wave: int
    terminating: bool = False  # the object still exists after its deletion, so it stays in the inventory

    @property
    def wave_and_stage(self) -> tuple[int, int]:
        """The sort key for pruning: the object's sync wave, and then the object's stage.

        A stage is a group of kinds that are applied together.
        Namespaces and CRDs are deleted last, whatever their sync wave.
        """
        stage = apply_order.stage(self.entry.key)
        return (self.wave if stage != apply_order.FOUNDATION else -sys.maxsize), stage
