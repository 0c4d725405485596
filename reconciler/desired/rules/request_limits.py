"""Functions that compare an NPU request with the pod's NodePool and with Volcano's chip topologies.

The rules `chip-type`, `accelerator-type` and `chip-count` share these functions, so that only one of the
three rules reports each mistake.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from reconciler.api.node_pool import NodePool
from reconciler.ascend import labels as vendor
from reconciler.ascend import topology
from reconciler.ascend.components import VOLCANO
from reconciler.ascend.products import ASCEND_950
from reconciler.ascend.releases import V26_0, Release, format_release
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import NPURequest
from reconciler.desired.rules.workload_metadata import job_annotations, where_to_annotate


class VolcanoView(NamedTuple):
    """How one release of Volcano sees a request for whole chips."""

    release: Release
    annotations: Mapping[str, str]  # those that the release reads
    topology: str | None  # None if we know of none

    def allowed_counts(self, request: NPURequest) -> Collection[int]:
        """Return the valid numbers of chips for each of the request's pods. The topology must be known."""
        assert self.topology
        return topology.TOPOLOGIES[self.topology].for_job_of(request.gang_size)

    def rejects(self, request: NPURequest) -> bool:
        """Return whether the release is known to reject the request's number of chips."""
        return self.topology is not None and request.amount not in self.allowed_counts(request)


class IgnoredAnnotation(NamedTuple):
    """An annotation that would change a pod's placement, but that Volcano does not act on."""

    key: str
    advice: str  # the problem and its fix


def has_chip_type(pool: NodePool, request: NPURequest) -> bool:
    """Return whether the pool has the type of chip that the request asks for."""
    product = pool.spec.hardware
    return product is not None and request.chip_type in ("", product.chip_type)


def exceeds_node(pool: NodePool, request: NPURequest, context: RuleContext) -> bool:
    """Return whether one pod asks for more chips than a node of the pool has.

    The result is False if pods share chips (`shareDevCount`, or the policy for soft sharing), because a node
    then offers more devices than it has chips.
    """
    if not request.is_whole_chips or request.amount <= pool.spec.chips:
        return False
    if written_policy(request) == topology.SOFT_SHARING:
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


def selected_accelerator_type(request: NPURequest) -> str | None:
    """Return the value of the label `accelerator-type` that a request's pods select, or None.

    If they select none, Volcano takes the value from the other pods of their PodGroup.
    """
    templates = (request.template, *request.workload.gang_of(request.template))
    values = (template.node_selector.get(vendor.ACCELERATOR_TYPE) for template in templates)
    return next(filter(None, values), None)


def written_policy(request: NPURequest) -> str:
    """Return the `huawei.com/schedule_policy` of a request, whether or not Volcano reads it, or ""."""
    return job_annotations(request.workload, request.template).written.get(vendor.SCHEDULE_POLICY, "")


def volcano_views(request: NPURequest, context: RuleContext) -> list[VolcanoView]:
    """Return how the declared release of Volcano sees a request, or else how each possible release does.

    A workload that uses something which only v26 has is taken to be meant for v26.
    """
    workload = request.workload
    selected, policy = selected_accelerator_type(request), written_policy(request)
    views = [
        VolcanoView(release, read, topology.select_topology(request.chip_type, read, selected, release))
        for release, read in job_annotations(workload, request.template)
        .by_release(context.components.release_of(VOLCANO))
        .items()
    ]
    needs_v26 = request.chip_type == ASCEND_950 or selected == topology.SMALL_SUPER_POD
    if needs_v26 or topology.is_new_in_v26(policy):
        return [view for view in views if view.release >= V26_0] or views
    return views


def is_count_rejected(request: NPURequest, views: Sequence[VolcanoView]) -> bool:
    """Return whether Volcano rejects the request's number of chips in every one of the views."""
    return all(view.rejects(request) for view in views)


def ignored_annotation(request: NPURequest, views: Sequence[VolcanoView]) -> IgnoredAnnotation | None:
    """Return an annotation of the request's workload that has no effect in one of the views, or None."""
    workload, policy = request.workload, written_policy(request)
    written = job_annotations(workload, request.template).written
    for view in views:
        volcano = f"Volcano {format_release(view.release)}"
        if topology.is_new_in_v26(policy) and view.release < V26_0:
            advice = f"{volcano} ignores the schedule policy {policy}; upgrade Volcano to v26, or use another"
            return IgnoredAnnotation(vendor.SCHEDULE_POLICY, f"{advice} policy")
        selected = selected_accelerator_type(request)
        differs = view.topology != topology.select_topology(
            request.chip_type, written, selected, view.release
        )
        has_blocks = view.topology in topology.SUPER_PODS and request.gang_size > 1
        for key, matters in ((vendor.SCHEDULE_POLICY, differs), (vendor.SP_BLOCK, differs or has_blocks)):
            if matters and key in written and key not in view.annotations:
                place = where_to_annotate(workload, (view.release for view in views))
                advice = f"{volcano} does not read the annotation {key} where it is written; annotate {place}"
                return IgnoredAnnotation(key, advice)
    return None
