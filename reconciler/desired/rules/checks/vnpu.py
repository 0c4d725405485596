"""Rule `vnpu`: a pod must ask for a vNPU that the pod's NodePool and scheduler can provide."""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.ascend.components import DEVICE_PLUGIN
from reconciler.ascend.topology import DYNAMIC_CORES, STATIC_SIZES
from reconciler.core.findings import Finding
from reconciler.core.wording import suggestion
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import NPURequest
from reconciler.desired.rules.rule import CHIPS, Rule
from reconciler.workloads.declared import PodTemplate

_LABEL_VALUES = {vendor.VNPU_LEVEL: ("low", "high"), vendor.VNPU_DVPP: ("yes", "no", "null")}
_UNQUOTED_VALUES = ("True", "False", "")  # an unquoted yes, no or null, which the rule `schema` reports


def check_request(request: NPURequest, context: RuleContext) -> Iterator[Finding]:
    if request.is_static_vnpu:
        yield from _check_static(request, context)
    elif request.is_dynamic_vnpu:
        yield from _check_dynamic(request, context)
        yield from _check_labels(request.template)


def dynamic_vnpu_problem(request: NPURequest, context: RuleContext) -> str | None:
    """Return the problem that prevents the pod from getting any dynamic vNPU, or None.

    The text is the end of an error message, and includes the fix. The requested size is not checked here.
    """
    product = context.product_of(request.template)
    if product and not product.splits_dynamically(context.components.release_of(DEVICE_PLUGIN)):
        return (
            "the chips in the selected NodePool do not support dynamic vNPUs; use a pool of A2 servers, of "
            "310P cards other than the 300I Duo, or from v26.1 of A3 servers"
        )
    if not request.template.uses_volcano:
        return "only Volcano can create a dynamic vNPU; set schedulerName: volcano"
    if request.workload.labels.get(vendor.RING_CONTROLLER, "") not in DYNAMIC_CORES:
        return (
            f"does not name the chip type; set the pod label {vendor.RING_CONTROLLER} to ascend-310P or "
            "ascend-910b"
        )
    return None


def _check_static(request: NPURequest, context: RuleContext) -> Iterator[Finding]:
    families: list[str]
    if product := context.product_of(request.template):
        families = [product.family] if product.has_vnpus(context.components.release_of(DEVICE_PLUGIN)) else []
    elif request.chip_type == "Ascend910":
        families = ["910", "A2"]
    else:
        families = [request.chip_type.removeprefix("Ascend")]
    sizes = [size for family in families for size in STATIC_SIZES.get(family, ())]
    if not sizes:
        message = (
            f"{request.key} asks for a vNPU, but the selected type of chip cannot be split into vNPUs; ask "
            "for whole chips"
        )
        yield RULE.error(message, request.source)
    elif request.static_size not in sizes:
        message = (
            f"the chips that {request.key} selects offer no static vNPU of size {request.static_size}; "
            f"{suggestion(request.static_size, sizes)}"
        )
        yield RULE.error(message, request.source)


def _check_dynamic(request: NPURequest, context: RuleContext) -> Iterator[Finding]:
    if problem := dynamic_vnpu_problem(request, context):
        yield RULE.error(f"{request.key} asks for a dynamic vNPU, but {problem}", request.source)
        return
    cores = DYNAMIC_CORES[request.workload.labels[vendor.RING_CONTROLLER]]
    chooses_dvpp = request.template.labels.get(vendor.VNPU_DVPP) in ("yes", "no")
    if chooses_dvpp and request.amount < 4 and cores.allow(request.amount):
        message = (
            f"{request.key} sets the label for DVPP (image and video processing), but that label needs a "
            "vNPU of at least 4 AI cores; remove the DVPP setting, or ask for 4 cores"
        )
        yield RULE.error(message, request.template.at("metadata", "labels", vendor.VNPU_DVPP))


def _check_labels(template: PodTemplate) -> Iterator[Finding]:
    for label, allowed in _LABEL_VALUES.items():
        value = template.labels.get(label)
        if value is not None and value not in (*allowed, *_UNQUOTED_VALUES):
            message = f"the label {label} has an unknown value; {suggestion(value, allowed)}"
            yield RULE.error(message, template.at("metadata", "labels", label))


RULE = Rule(
    id="vnpu",
    topic=CHIPS,
    error_when=(
        "A pod asks for a static vNPU of a size that the selected chips do not offer. Or a pod asks for a "
        "dynamic vNPU, but does not use Volcano, has no label that names the chip type, or selects chips "
        "that do not support dynamic vNPUs. Or a vNPU label has an invalid value"
    ),
    check_request=check_request,
)
