"""Rule `chip-type`: a pod must ask for the type of chip that its NodePool has, or the pod stays Pending."""

from collections.abc import Iterator

from reconciler.core.findings import Finding
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import NPURequest
from reconciler.desired.rules.request_limits import has_chip_type
from reconciler.desired.rules.rule import CHIPS, Rule


def check_request(request: NPURequest, context: RuleContext) -> Iterator[Finding]:
    pool = context.pool_of(request.template)
    if pool is None or has_chip_type(pool, request):
        return
    if product := pool.spec.hardware:
        available, fix = f"{product.chip_type} chips", "ask for that type"
    else:
        available, fix = "no chips", "select another pool"
    message = (
        f"{request.key} asks for {request.chip_type or request.resource}, "
        f"but pool {pool.metadata.name} has {available}; {fix}"
    )
    yield RULE.error(message, request.source)


RULE = Rule(
    id="chip-type",
    topic=CHIPS,
    error_when="A pod asks for a type of chip that its pool does not have",
    check_request=check_request,
)
