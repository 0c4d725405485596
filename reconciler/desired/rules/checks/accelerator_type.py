"""Rule `accelerator-type`: a pod's nodeSelector must have the right value for the label `accelerator-type`.

The rule applies to pods that ask for Ascend910 chips and are scheduled by Volcano.
"""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.ascend.topology import TOPOLOGIES_910
from reconciler.core.findings import Finding
from reconciler.core.wording import suggestion
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import NPURequest
from reconciler.desired.rules.request_limits import (
    DEFAULT_TOPOLOGY,
    needs_topology_check,
    selected_accelerator_type,
    volcano_topology,
)
from reconciler.desired.rules.rule import CHIPS, Rule

_LABEL = vendor.ACCELERATOR_TYPE


def check_request(request: NPURequest, context: RuleContext) -> Iterator[Finding]:
    if request.chip_type == "Ascend910" and needs_topology_check(request, context):
        yield from check_selector(request, context)


def check_selector(request: NPURequest, context: RuleContext) -> list[Finding]:
    """Return a finding if the label `accelerator-type` in the pod's nodeSelector is missing or wrong.

    The value must match the nodes of the pod's NodePool, and must be a value that Volcano knows.
    """
    selected, used = selected_accelerator_type(request.workload), volcano_topology(request.workload)
    pool = context.pool_of(request.template)
    pool_type = pool.node_labels.get(_LABEL) if pool else None
    if pool_type and selected and selected != pool_type:
        report = RULE.error
        message = (
            f"{request.key} has `{_LABEL}: {selected}` in its nodeSelector, but no node in the selected "
            f"NodePool has that label; change the value to {pool_type}"
        )
    elif pool_type and not selected and used == DEFAULT_TOPOLOGY and pool_type != DEFAULT_TOPOLOGY:
        report = RULE.error
        message = (
            f"{request.key} has no {_LABEL} in its nodeSelector, but Volcano needs that label to know the "
            f"chip topology; select {pool_type} by adding `{_LABEL}: {pool_type}` to the nodeSelector"
        )
    elif used not in TOPOLOGIES_910:
        report = RULE.warning
        hint = suggestion(used, TOPOLOGIES_910)
        message = f"Volcano v7.3 does not know the chip topology for the label `{_LABEL}: {used}`; {hint}"
    else:
        return []
    return [report(message, request.template.at("spec", "nodeSelector", _LABEL))]


RULE = Rule(
    id="accelerator-type",
    topic=CHIPS,
    error_when=(
        "A pod is scheduled by Volcano, and the pod's nodeSelector does not have the same "
        "`accelerator-type` label as the nodes of the pod's NodePool"
    ),
    warning_when=(
        "The `accelerator-type` label in a pod's nodeSelector has a value that Volcano v7.3 does not know"
    ),
    check_request=check_request,
)
