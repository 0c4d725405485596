"""The facts about the rest of the repository that a rule can use when it checks one object."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from reconciler.api.config import Config
from reconciler.api.documents import Manifest
from reconciler.api.node_pool import NodePool
from reconciler.ascend import scheduler_conf
from reconciler.ascend.components import VOLCANO
from reconciler.ascend.products import Product
from reconciler.ascend.stacks import Stack
from reconciler.core import well_known
from reconciler.core.findings import Finding
from reconciler.core.objects import Key
from reconciler.desired.declared_components import DeclaredComponents, scheduler_conf_of
from reconciler.desired.model import Desired
from reconciler.desired.rules.npu_requests import NPURequest, TemplateInPools, requests_of, stack_for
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
        """Return the declared NodePool that the template's nodeSelector selects, or None."""
        selector = template.node_selector
        if well_known.POOL_LABEL in selector:
            return self.pools.get(selector[well_known.POOL_LABEL])
        return next((pool for pool in self.pools.values() if pool.spec.selects(selector)), None)

    def with_stacks(self, workload: DeclaredWorkload) -> DeclaredWorkload:
        """Return the workload with what the NodePools say about the stack of each of its requests."""
        if all(pool.spec.effective_stack == "MindCluster" for pool in self.pools.values()):
            return workload
        templates = (
            TemplateInPools.of(template, {name: self._stack_for(template, name) for name in template.npus})
            for template in workload.templates
        )
        return replace(workload, templates=tuple(templates))

    def _stack_for(self, template: PodTemplate, resource: str) -> Stack:
        if selected := self.pool_of(template):
            stacks = {selected.spec.effective_stack}
        else:
            stacks = {
                pool.spec.effective_stack
                for pool in self.pools.values()
                if pool.spec.chip_resource == resource and pool.may_match(template.node_selector)
            }
        # MindCluster is also the default of a pool that does not say which stack it has.
        if len(stacks) == 1 and "MindCluster" not in stacks:
            return stacks.pop()
        return stack_for(template, resource)

    def assuming_mindcluster(self, workload: DeclaredWorkload, finding: Finding) -> Finding:
        """Return a finding that holds only under MindCluster's Volcano, as a warning if that is uncertain."""
        is_certain = workload.description.implies_mindcluster_volcano or self._has_mindcluster_volcano()
        if is_certain or finding.severity != "error":
            return finding
        message = (
            f"{finding.message} (this holds for MindCluster's Volcano, which this repository neither "
            "declares nor lists under `provided`)"
        )
        return replace(finding, severity="warning", message=message)

    def _has_mindcluster_volcano(self) -> bool:
        return VOLCANO.kind in self.config.provided or any(
            volcano.release
            or scheduler_conf.PLUGIN.search(scheduler_conf_of(volcano.settings_manifest) or "")
            for volcano in self.components.of(VOLCANO)
        )

    def product_of(self, template: PodTemplate) -> Product | None:
        """Return the Ascend product of the template's NodePool, or None if the product is unknown."""
        pool = self.pool_of(template)
        return pool.spec.hardware if pool else None


def _first_static_vnpu(manifest: Manifest) -> NPURequest | None:
    workload = DeclaredWorkload.of(manifest)
    if workload is None:
        return None
    return next((request for request in requests_of(workload) if request.is_static_vnpu), None)
