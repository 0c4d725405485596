"""The plan of a sync to Kubernetes that only reverts drift, because the newest commit is invalid."""

from collections.abc import Sequence

from reconciler.core.changes import Change
from reconciler.state.inventory import Inventory
from reconciler.targets.kubernetes import next_inventory
from reconciler.targets.kubernetes.plan import KubernetesPlan


class KubernetesDriftPlan(KubernetesPlan):
    """A plan that stores only the entries of the objects that it compares, and the labels that it adds."""

    def write_ahead_inventory(self) -> Inventory:
        assert self.inventory
        return self.inventory.with_changes(node_labels=next_inventory.labels_ahead(self, self.inventory))

    def settled(self, results: Sequence[Change] | None = None) -> Inventory:
        return next_inventory.interrupted(self, self.write_ahead_inventory())
