"""The facts about the rest of the repository that a rule can use when it checks one object."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from reconciler.api.config import Config
from reconciler.api.documents import Manifest
from reconciler.api.node_pool import NodePool
from reconciler.ascend.products import Product
from reconciler.core import well_known
from reconciler.core.objects import Key
from reconciler.desired.declared_components import DeclaredComponents
from reconciler.desired.model import Desired
from reconciler.desired.rules.npu_requests import NPURequest, requests_of
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate


@dataclass(frozen=True)
class RuleContext:
    """The facts about the whole repository that a rule can use when it checks one object.

    When any field changes, all cached findings are dropped and every object is checked again. So do not add a
    field whose value changes with every commit.
    """

    config: Config
    pools: Mapping[str, NodePool]
    components: DeclaredComponents
    keys: set[Key]  # of all the rendered objects
    first_static_vnpu: NPURequest | None

    @classmethod
    def of(cls, desired: Desired) -> Self:
        manifests = desired.manifests
        static_vnpus = (manifest.compute_cached(_first_static_vnpu) for manifest in manifests)
        return cls(
            desired.revision.config,
            desired.pools,
            DeclaredComponents.among(manifests),
            {manifest.key for manifest in manifests},
            next(filter(None, static_vnpus), None),
        )

    def pool_of(self, template: PodTemplate) -> NodePool | None:
        """Return the declared NodePool that the template's nodeSelector names, or None."""
        return self.pools.get(template.node_selector.get(well_known.POOL_LABEL, ""))

    def product_of(self, template: PodTemplate) -> Product | None:
        """Return the Ascend product of the template's NodePool, or None if the product is unknown."""
        pool = self.pool_of(template)
        return pool.spec.hardware if pool else None


def _first_static_vnpu(manifest: Manifest) -> NPURequest | None:
    workload = DeclaredWorkload.of(manifest)
    if workload is None:
        return None
    return next((request for request in requests_of(workload) if request.is_static_vnpu), None)
