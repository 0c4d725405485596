"""Rule `vnpu-count`: the amount in a vNPU request must be valid.

For a static vNPU, the amount must be 1. For a dynamic vNPU, the amount is a count of AI cores, and must be a
size that Volcano supports.
"""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.ascend.topology import DYNAMIC_CORES
from reconciler.core.findings import Finding
from reconciler.desired.rules.checks.vnpu import dynamic_vnpu_problem
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import NPURequest
from reconciler.desired.rules.rule import CHIPS, Rule


def check_request(request: NPURequest, context: RuleContext) -> Iterator[Finding]:
    if request.is_static_vnpu and request.amount != 1:
        message = (
            f"{request.key} asks for {request.amount} vNPUs per pod, but a pod can have only one; "
            "ask for 1 vNPU of a larger size"
        )
        yield RULE.error(message, request.source)
    elif request.is_dynamic_vnpu and not dynamic_vnpu_problem(request, context):
        cores = DYNAMIC_CORES[request.workload.labels[vendor.RING_CONTROLLER]]
        if not cores.allow(request.amount):
            parts, whole = ", ".join(map(str, cores.parts)), " or ".join(map(str, cores.whole))
            message = (
                f"{request.key} asks for {request.amount} AI cores, which is not a valid vNPU size; ask for "
                f"a part of a chip ({parts} cores) or for whole chips ({whole} cores per chip)"
            )
            yield RULE.error(message, request.source)


RULE = Rule(
    id="vnpu-count",
    topic=CHIPS,
    error_when=(
        "A pod asks for more than one static vNPU. Or a pod asks for a dynamic vNPU with a count of AI cores "
        "that Volcano does not support"
    ),
    check_request=check_request,
)
