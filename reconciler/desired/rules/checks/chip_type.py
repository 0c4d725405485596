"""Rule `chip-type`: a pod must ask for the type of chip that its NodePool has, or the pod stays Pending."""

from collections.abc import Iterator

from reconciler.ascend.stack_settings import STACK_TITLES
from reconciler.core.findings import Finding
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import NPURequest, stack_for
from reconciler.desired.rules.request_limits import has_chip_type
from reconciler.desired.rules.rule import CHIPS, Rule
from reconciler.workloads.declared import DeclaredWorkload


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


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    """Check the requests to HAMi and Huawei Cloud, which `check_request` does not get."""
    for template in workload.npu_templates:
        pool = context.pool_of(template)
        if pool is None:
            continue
        for resource in template.npus:
            spec, stack = pool.spec, stack_for(template, resource)
            if stack == "MindCluster" or (resource, stack) == (spec.chip_resource, spec.effective_stack):
                continue
            asks = f"{workload.manifest.key} asks for {resource}"
            name, source = pool.metadata.name, template.npu_request_location(resource)
            if spec.effective_stack != "MindCluster":
                message = f"{asks}, but pool {name} offers {spec.chip_resource}; ask for that resource"
                yield RULE.error(message, source)
                continue
            # The nodes may well have that stack, because a pool need not say so.
            fields = f"`resource: {resource}` and `stack: {stack}`"
            fix = "select another pool"
            if resource == spec.chip_resource:  # so only the pod's scheduler or its shares make it HAMi's
                fix = "remove HAMi's scheduler and settings from the pod"
            if spec.hardware and (resource != spec.chip_resource or spec.hardware.family == "310P"):
                fix += f", or set {fields} in the pool"
            offered = "MindCluster's chips" if spec.hardware else "no chips"
            yield RULE.warning(
                f"{asks} from {STACK_TITLES[stack]}, but pool {name} has {offered}; {fix}", source
            )


RULE = Rule(
    id="chip-type",
    topic=CHIPS,
    error_when="A pod asks for a type of chip that its pool does not have",
    warning_when="A pod asks for chips of HAMi or Huawei Cloud in a pool that declares neither stack",
    check_request=check_request,
    check_workload=check_workload,
)
