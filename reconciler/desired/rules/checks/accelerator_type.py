"""Rule `accelerator-type`: a pod must tell Volcano the chip topology of the pod's nodes.

A pod does so with the label `accelerator-type` in its nodeSelector, or with a schedule policy. The rule
applies to pods that ask for Ascend 910 or 950 chips and are scheduled by Volcano.
"""

from collections.abc import Iterator, Sequence

from reconciler.ascend import labels as vendor
from reconciler.ascend import topology
from reconciler.ascend.products import ASCEND_950
from reconciler.ascend.releases import V26_0, format_release
from reconciler.core.findings import Finding
from reconciler.core.wording import suggestion
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import NPURequest
from reconciler.desired.rules.request_limits import (
    VolcanoView,
    ignored_annotation,
    is_count_rejected,
    needs_topology_check,
    selected_accelerator_type,
    volcano_views,
    written_policy,
)
from reconciler.desired.rules.rule import CHIPS, Rule
from reconciler.desired.rules.workload_metadata import annotation_location

_LABEL, _POLICY = vendor.ACCELERATOR_TYPE, vendor.SCHEDULE_POLICY


def check_request(request: NPURequest, context: RuleContext) -> Iterator[Finding]:
    has_topology = request.chip_type in topology.CHIP_TYPES_WITH_TOPOLOGY
    if not (has_topology and needs_topology_check(request, context)):
        return
    views = volcano_views(request, context)
    finding = selector_error(request, context, views)
    if finding is None and not is_count_rejected(request, views):  # `chip-count` reports that
        finding = _check_topology(request, context, views)
    if finding:
        yield finding


def selector_error(request: NPURequest, context: RuleContext, views: Sequence[VolcanoView]) -> Finding | None:
    """Return an error if the label `accelerator-type` in the nodeSelector keeps a pod out of its NodePool."""
    selected, pool = selected_accelerator_type(request), context.pool_of(request.template)
    pool_type = pool.node_labels.get(_LABEL) if pool else None
    if not (pool and pool_type) or selected == pool_type:
        return None
    source = request.template.at("spec", "nodeSelector", _LABEL)
    if _LABEL in request.template.node_selector:
        message = (
            f"{request.key} has `{_LABEL}: {selected}` in its nodeSelector, but no node in the selected "
            f"NodePool has that label; change the value to {pool_type}"
        )
        return RULE.error(message, source)
    if selected:
        message = (
            f"{request.key} has pods without an {_LABEL} in their nodeSelector, so Volcano places them as on "
            f"{selected}, which other pods of their PodGroup select; {_select(pool_type)}"
        )
    elif _is_default(views) and not topology.default_topology_fits(
        pool_type, pool.spec.chips, views[0].release
    ):
        message = (
            f"{request.key} has no {_LABEL} in its nodeSelector, but Volcano needs that label to know the "
            f"chip topology; {_select(pool_type)}"
        )
    else:
        return None
    return context.assuming_mindcluster(request.workload, RULE.error(message, source))


def _check_topology(
    request: NPURequest, context: RuleContext, views: Sequence[VolcanoView]
) -> Finding | None:
    """Return a finding if Volcano finds no topology for a pod, or another one than the author intended."""
    workload, latest = request.workload, views[-1]
    volcano = f"Volcano {format_release(latest.release)}"
    if request.chip_type == ASCEND_950 and latest.release < V26_0:
        message = f"{request.key} asks for {request.resource}, which {volcano} cannot place; upgrade to v26"
        return RULE.error(message, request.source)
    policy, policies = written_policy(request), topology.schedule_policies(latest.release)
    if policy and policy not in policies and not topology.is_new_in_v26(policy):
        message = f"{volcano} does not know the schedule policy {policy[:40]}; {suggestion(policy, policies)}"
        return RULE.warning(message, annotation_location(request, _POLICY))
    if ignored := ignored_annotation(request, views):
        return RULE.warning(f"for {request.key}, {ignored.advice}", annotation_location(request, ignored.key))
    if request.chip_type == ASCEND_950:
        return None if policy else _missing_policy(request, context)
    selected, pool = selected_accelerator_type(request), context.pool_of(request.template)
    pool_type = pool.node_labels.get(_LABEL) if pool else None
    in_gang = {template.node_selector.get(_LABEL, "") for template in workload.gang_of(request.template)}
    if len(in_gang - {""}) > 1 and not policy:
        message = (
            f"the pods of one PodGroup of {request.key} select different values of {_LABEL}, so {volcano} "
            "finds no chip topology for them; select one value, or split the workload"
        )
    elif selected and latest.topology is None:
        known = topology.accelerator_types(latest.release)
        hint = "upgrade to v26" if selected == topology.SMALL_SUPER_POD else suggestion(selected, known)
        message = f"{volcano} does not know the chip topology for the label `{_LABEL}: {selected}`; {hint}"
    elif _is_default(views) and pool_type and pool_type != topology.DEFAULT_TOPOLOGY and not policy:
        message = (
            f"{request.key} has no {_LABEL} in its nodeSelector, so Volcano places it as on an Atlas 800, in "
            f"two rings of 4 chips; {_select(pool_type)}"
        )
    else:
        return None
    return RULE.warning(message, request.template.at("spec", "nodeSelector", _LABEL))


def _missing_policy(request: NPURequest, context: RuleContext) -> Finding | None:
    """Return a warning for a pod on an Ascend 950 that names no schedule policy.

    Volcano's source rejects such a pod. It is not an error, because the manual calls the policy optional.
    """
    if vendor.POD_GROUP in request.template.annotations:
        return None  # a PodGroup that is written by hand can have the policy
    product = context.product_of(request.template)
    example = f": {product.schedule_policy}" if product else ", such as chip8-node8 for an Atlas 850"
    message = (
        f"{request.key} asks for {request.resource}, which Volcano places only by a schedule policy; "
        f"annotate its pod template with {_POLICY}{example}"
    )
    return RULE.warning(message, request.source)


def _is_default(views: Sequence[VolcanoView]) -> bool:
    return all(view.topology == topology.DEFAULT_TOPOLOGY for view in views)


def _select(accelerator_type: str) -> str:
    return f"select {accelerator_type} by adding `{_LABEL}: {accelerator_type}` to the nodeSelector"


RULE = Rule(
    id="accelerator-type",
    topic=CHIPS,
    error_when=(
        "A pod is scheduled by Volcano, and the pod's nodeSelector does not have the same "
        "`accelerator-type` label as the nodes of the pod's NodePool. Or the pod asks for `huawei.com/npu`, "
        "and Volcano is older than v26"
    ),
    warning_when=(
        "Volcano does not know a pod's `accelerator-type` or `huawei.com/schedule_policy`. Or that policy or "
        "`sp-block` is written [where Volcano does not read it](components.md#releases). Or a pod on an "
        "Ascend 950 has no policy. Or Volcano v26.1 would place a pod by the topology of another product. "
        "Or the pods of one PodGroup select different values of `accelerator-type`"
    ),
    check_request=check_request,
)
