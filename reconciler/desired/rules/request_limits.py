"""Functions that compare an NPU request with the pod's NodePool and with Volcano's chip topologies.

The rules `chip-type`, `accelerator-type` and `chip-count` share these functions, so that only one of the
three rules reports each mistake.
"""

from reconciler.api.node_pool import NodePool
from reconciler.ascend import labels as vendor
from reconciler.ascend import topology
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import NPURequest
from reconciler.workloads.declared import DeclaredWorkload

DEFAULT_TOPOLOGY = "module"  # what Volcano assumes for an Ascend910 pod that selects no accelerator-type


def has_chip_type(pool: NodePool, request: NPURequest) -> bool:
    """Return whether the pool has the type of chip that the request asks for."""
    product = pool.spec.hardware
    return product is not None and request.chip_type in ("", product.chip_type)


def exceeds_node(pool: NodePool, request: NPURequest, context: RuleContext) -> bool:
    """Return whether one pod asks for more chips than a node of the pool has.

    The result is False if the device plugin shares chips between pods (`shareDevCount`), because a node then
    offers more devices than it has chips.
    """
    if not request.is_whole_chips or request.amount <= pool.spec.chips:
        return False
    plugins = context.components.plugins_for(request.chip_type)
    return all(plugin.flag_value("shareDevCount") in (None, 1) for plugin in plugins)


def needs_topology_check(request: NPURequest, context: RuleContext) -> bool:
    """Return whether the request must be checked against Volcano's chip topologies.

    This is true if the pod asks for whole chips and is scheduled by Volcano. It is false if the pod's pool
    has the wrong chip type or too few chips per node, because that mistake is reported instead.
    """
    if not (request.is_whole_chips and request.template.uses_volcano):
        return False
    pool = context.pool_of(request.template)
    return pool is None or (has_chip_type(pool, request) and not exceeds_node(pool, request, context))


def selected_accelerator_type(workload: DeclaredWorkload) -> str | None:
    """Return the value of the label `accelerator-type` in the workload's nodeSelector, or None.

    If several pod templates select that label, the first value is returned.
    """
    for template in workload.templates:
        if selected := template.node_selector.get(vendor.ACCELERATOR_TYPE):
            return selected
    return None


def volcano_topology(workload: DeclaredWorkload) -> str:
    """Return the name of the topology that Volcano uses to place the workload's Ascend910 pods."""
    return topology.topology_910(workload.annotations, selected_accelerator_type(workload))
