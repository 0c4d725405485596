"""Rule `missing-component`: the repository should declare the components that its workloads need.

This is only a warning, because the component might be installed without the reconciler.
"""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.ascend.components import CLUSTERD, DEVICE_PLUGIN, NODED, OPERATOR, VOLCANO, ComponentProgram
from reconciler.core.findings import Finding, Location
from reconciler.core.objects import ACJOB
from reconciler.core.wording import join_with_and
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import NPURequest, is_rescheduled_by_volcano, requests_of
from reconciler.desired.rules.rule import RESCHEDULING, Rule
from reconciler.workloads.declared import DeclaredWorkload


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    missing = []
    if is_rescheduled_by_volcano(workload):
        missing = _missing_kinds(workload, context, VOLCANO, DEVICE_PLUGIN, CLUSTERD, NODED)
    if missing:
        yield _finding("rescheduling by Volcano", missing, workload.label_location(vendor.FAULT_SCHEDULING))
    elif context.components.of(DEVICE_PLUGIN) and _missing_kinds(workload, context, DEVICE_PLUGIN):
        # The repository has a device plugin, but for another type of chip.
        request = _requests_without_plugin(workload, context)[0]
        yield _finding(
            request.resource, [(f"a DevicePlugin for the {request.chip_type} chips")], request.source
        )
    if workload.kind == ACJOB and (missing := _missing_kinds(workload, context, OPERATOR)):
        yield _finding("an acjob", missing, workload.manifest.at("kind"))


def _missing_kinds(
    workload: DeclaredWorkload, context: RuleContext, *programs: ComponentProgram
) -> list[str]:
    """Return the kinds of the components in `programs` that the repository does not declare.

    A component is not missing if reconciler.yaml lists it under `provided`.
    """

    def is_declared(program: ComponentProgram) -> bool:
        if program is DEVICE_PLUGIN:
            return not _requests_without_plugin(workload, context)
        return bool(context.components.of(program))

    provided = context.config.provided
    return [program.kind for program in programs if program.kind not in provided and not is_declared(program)]


def _requests_without_plugin(workload: DeclaredWorkload, context: RuleContext) -> list[NPURequest]:
    return [
        request for request in requests_of(workload) if not context.components.plugins_for(request.chip_type)
    ]


def _finding(feature: str, missing: list[str], where: Location) -> Finding:
    components = "that component" if len(missing) == 1 else "those components"
    message = (
        f"{feature} needs {join_with_and(missing)}, which this repository does not declare; "
        f"declare {components}, or list {components} under `provided` in reconciler.yaml"
    )
    return RULE.warning(message, where)


RULE = Rule(
    id="missing-component",
    topic=RESCHEDULING,
    warning_when=(
        "The repository does not declare a component that a workload needs. Rescheduling by Volcano needs "
        "Volcano, the device plugin, ClusterD and NodeD. An acjob needs the Ascend Operator. Each requested "
        "chip type needs a device plugin. See `provided` in "
        "[`reconciler.yaml`](repository.md#reconcileryaml)"
    ),
    check_workload=check_workload,
    once_per_repository=True,
)
