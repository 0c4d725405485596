"""The part of a Kubernetes plan that describes an object that has left the repository."""

import sys
from dataclasses import dataclass, field
from typing import Self

from reconciler.core import sync_annotations
from reconciler.core.changes import Change
from reconciler.core.objects import POD, Json, Key, is_custom_resource, is_terminating, texts_in
from reconciler.core.resources import Resource
from reconciler.desired import apply_order
from reconciler.state.inventory import InventoryEntry
from reconciler.targets.deferred_deletion import DeferredDeletion
from reconciler.targets.kubernetes.diff.finalizers import finalizers_of, needs_controller
from reconciler.workloads.chip_requests import requests_chips

_WORKLOAD_STAGE = apply_order.stage(Key(*POD, "", ""))
_CUSTOM_RESOURCE_STAGE = _WORKLOAD_STAGE + 0.5  # deleted after the webhooks, and before the workloads


@dataclass(eq=False)
class Removal:
    """An object that is in the inventory and in the cluster, but that the repository no longer declares."""

    entry: InventoryEntry
    resource: Resource
    uid: str
    change: Change | None  # None if the object is kept, or is terminating normally
    wave: int
    stage: float  # the object's position in the apply order of its wave
    terminating: bool = False  # the object still exists after its deletion, so it stays in the inventory
    finalizers: tuple[str, ...] = ()
    uses_chips: bool = False
    spec_texts: frozenset[str] = field(default=frozenset(), repr=False)  # only of a custom resource

    @classmethod
    def of(cls, entry: InventoryEntry, resource: Resource, live: Json, change: Change | None) -> Self:
        removal = cls(
            entry,
            resource,
            live["metadata"]["uid"],
            change,
            sync_annotations.wave_of(live),
            apply_order.stage(entry.key),
            uses_chips=requests_chips(live),
        )
        removal.observe(live)
        if removal.is_custom_resource:
            removal.spec_texts = frozenset(texts_in(live.get("spec")))
            # A Queue or a class goes after the workloads that name it, unless it needs its operator.
            if removal.stage == _WORKLOAD_STAGE or needs_controller(removal.finalizers):
                removal.stage = _CUSTOM_RESOURCE_STAGE
        return removal

    @property
    def key(self) -> Key:
        return self.entry.key

    @property
    def is_custom_resource(self) -> bool:
        return is_custom_resource(self.key)

    @property
    def is_planned(self) -> bool:
        return self.change is not None and self.change.result == "planned"

    @property
    def awaits_controller(self) -> bool:
        """Whether the object is terminating, and has a finalizer that Kubernetes does not remove itself."""
        return self.terminating and needs_controller(self.finalizers)

    @property
    def wave_and_stage(self) -> tuple[int, float]:
        """The sort key for pruning: the object's sync wave, and then the object's stage.

        A stage is a group of kinds that are applied together.
        Namespaces and CRDs are deleted last, whatever their sync wave.
        """
        return (self.wave if self.stage != apply_order.FOUNDATION else -sys.maxsize), self.stage

    def observe(self, live: Json | None) -> None:
        """Record whether the object is terminating, and its finalizers. `live` is None if it is gone."""
        if live is None or live["metadata"]["uid"] != self.uid:
            self.terminating, self.finalizers = False, ()
        else:
            self.terminating, self.finalizers = is_terminating(live), finalizers_of(live)

    def defer(self, reason: str) -> None:
        """Skip the planned deletion until something in the cluster has changed."""
        if self.change and self.is_planned:
            self.change = DeferredDeletion.of(self.change, reason)
