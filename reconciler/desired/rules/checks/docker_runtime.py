"""Rule `docker-runtime`: the device plugin must use Ascend Docker Runtime for the features that need it.

These features are dynamic vNPUs, and the rescheduling of pods by Volcano after a fault.
"""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.ascend.components import DOCKER_RUNTIME
from reconciler.core.findings import Finding
from reconciler.core.objects import items_of
from reconciler.desired.declared_components import DeclaredComponent
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import NPURequest, is_rescheduled_by_volcano
from reconciler.desired.rules.rule import RESCHEDULING, Rule


def check_request(request: NPURequest, context: RuleContext) -> Iterator[Finding]:
    if not request.template.uses_volcano:
        return
    is_rescheduled = is_rescheduled_by_volcano(request.workload)
    if request.is_dynamic_vnpu:
        feature, report = "a dynamic vNPU", RULE.error
    elif is_rescheduled:
        feature, report = "rescheduling by Volcano", RULE.warning
    else:
        return
    for plugin in context.components.plugins_for(request.chip_type):
        if _disables_docker_runtime(plugin):
            message = (
                f"{feature} needs Ascend Docker Runtime, but the DevicePlugin at "
                f"{plugin.at_flag('useAscendDocker')} turns the runtime off; install the runtime and turn it "
                "on in the DevicePlugin (Huawei does not support Kubernetes CPU binding on nodes that have "
                "this runtime)"
            )
            where = (
                request.workload.label_location(vendor.FAULT_SCHEDULING) if is_rescheduled else request.source
            )
            yield report(message, where)


def _disables_docker_runtime(plugin: DeclaredComponent) -> bool:
    """Return whether the device plugin is configured not to use Ascend Docker Runtime.

    Both the flag `useAscendDocker` and the environment variable ASCEND_DOCKER_RUNTIME are checked. Since v5
    the plugin reads only the variable, but the flag still shows what the manifest's author intended.
    """
    return plugin.flag_value("useAscendDocker") is False or any(
        variable.get("name") == DOCKER_RUNTIME and variable.get("value") not in (None, "True")
        for _, variable in items_of(plugin.container.get("env"))
    )


RULE = Rule(
    id="docker-runtime",
    topic=RESCHEDULING,
    error_when=(
        "A pod asks for a dynamic vNPU, which needs Ascend Docker Runtime, but the device plugin's settings "
        "turn that runtime off. The rule does not check whether the runtime is installed on the host"
    ),
    warning_when=(
        "A workload uses rescheduling by Volcano, which needs Ascend Docker Runtime, but the device "
        "plugin's settings turn that runtime off"
    ),
    check_request=check_request,
)
