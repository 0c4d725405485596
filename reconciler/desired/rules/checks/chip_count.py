"""Rule `chip-count`: a pod's chip count must fit on a node, and must be a count that Volcano accepts.

Otherwise the pod stays Pending.
"""

from collections.abc import Collection, Iterator

from reconciler.ascend import labels as vendor
from reconciler.ascend import topology
from reconciler.ascend.topology import SUPER_POD, SUPER_POD_CHIPS_PER_NODE, TOPOLOGIES_910
from reconciler.core.findings import Finding
from reconciler.core.objects import dig, text_of
from reconciler.desired.rules.checks import accelerator_type
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import NPURequest
from reconciler.desired.rules.request_limits import (
    DEFAULT_TOPOLOGY,
    exceeds_node,
    has_chip_type,
    needs_topology_check,
    selected_accelerator_type,
    volcano_topology,
)
from reconciler.desired.rules.rule import CHIPS, Rule
from reconciler.workloads.chip_requests import npus_of
from reconciler.workloads.declared import DeclaredWorkload


def check_request(request: NPURequest, context: RuleContext) -> Iterator[Finding]:
    pool = context.pool_of(request.template)
    if pool and has_chip_type(pool, request) and exceeds_node(pool, request, context):
        message = (
            f"{request.key} asks for {request.amount} chips per pod, but a node of pool "
            f"{pool.metadata.name} has {pool.spec.chips}; ask for at most {pool.spec.chips}"
        )
        yield RULE.error(message, request.source)
    elif needs_topology_check(request, context) and (finding := _check_topology(request, context)):
        yield finding


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    """Find containers whose NPU limit is missing or differs from the NPU request."""
    for template in workload.npu_templates:
        for path, container in template.spec_items("containers"):
            limits = text_of(dig(container, "resources", "limits"))
            requests = text_of(dig(container, "resources", "requests"))
            for resource, amount in npus_of(container).items():
                requested = requests.get(resource, str(amount))
                if limits.get(resource) != requested:
                    message = (
                        f"{workload.manifest.key} must have a limit on {resource} that equals the request, "
                        f"but the limit is missing or different; set both to {requested}"
                    )
                    yield RULE.error(message, template.at(*path, "resources", "requests", resource))


def _check_topology(request: NPURequest, context: RuleContext) -> Finding | None:
    workload = request.workload
    if request.chip_type != "Ascend910":
        return _check_count(request, topology.counts_310(request.chip_type, workload.labels), "")
    if accelerator_type.check_selector(request, context):
        return None  # the valid counts are unknown until the selector is fixed
    name = volcano_topology(workload)
    if name == DEFAULT_TOPOLOGY and not selected_accelerator_type(workload):
        condition = f" unless the pod's nodeSelector has the label {vendor.ACCELERATOR_TYPE}"
    else:
        condition = f" on {name}"
    if finding := _check_count(request, TOPOLOGIES_910[name], condition):
        return finding
    return _check_super_pod_block(request) if name == SUPER_POD else None


def _check_count(request: NPURequest, counts: topology.AllowedChipCounts, condition: str) -> Finding | None:
    """Return an error if Volcano rejects the requested number of chips per pod.

    `condition` is text for the error message. It says in which case Volcano rejects that number.
    """
    has_several_pods = request.gang_size > 1
    allowed = counts.several if has_several_pods else counts.alone
    if request.amount in allowed:
        return None
    if has_several_pods and counts.several != counts.alone:
        condition = f" in a job of several pods{condition}"
    message = (
        f"{request.key} asks for {request.amount} chips per pod, which Volcano rejects{condition}; "
        f"ask for {_format_choices(allowed)}"
    )
    return RULE.error(message, request.source)


def _check_super_pod_block(request: NPURequest) -> Finding | None:
    """Return an error if the annotation `sp-block` has an invalid value.

    The annotation is a block size in chips. The block size must divide the job's chips into equal blocks of
    whole nodes.
    """
    workload = request.workload
    block, total = workload.annotations.get(vendor.SP_BLOCK), request.amount * request.gang_size
    if request.gang_size > 1:
        sizes = range(SUPER_POD_CHIPS_PER_NODE, min(total, 2**16) + 1, SUPER_POD_CHIPS_PER_NODE)
        allowed = [size for size in sizes if total % size == 0]
    else:
        allowed = [total]
    if block is None or block in map(str, allowed) or not allowed:
        return None
    message = (
        f"the annotation {vendor.SP_BLOCK} is not a valid block size for the {total} chips of "
        f"{request.key}; set it to {_format_choices(allowed[-8:])}"
    )
    return RULE.error(message, workload.manifest.at("metadata", "annotations", vendor.SP_BLOCK))


def _format_choices(numbers: Collection[int]) -> str:
    """Format ascending numbers for a message, such as `1, 2 or 4`.

    Four or more consecutive numbers are formatted as a range, such as `1 to 8`.
    """
    *first, last = numbers
    if len(first) > 2 and last - first[0] == len(first):
        return f"{first[0]} to {last}"
    return f"{', '.join(map(str, first))} or {last}" if first else str(last)


RULE = Rule(
    id="chip-count",
    topic=CHIPS,
    error_when=(
        "A pod asks for more chips than a node has, or for a chip count that [Volcano "
        "rejects](jobs.md#nodepool). Or the annotation `sp-block` is invalid. Or a container's NPU request "
        "differs from its limit"
    ),
    check_request=check_request,
    check_workload=check_workload,
)
