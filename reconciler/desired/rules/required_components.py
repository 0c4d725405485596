"""Rules about what a workload needs of the components. One that is absent may be installed from elsewhere."""

from collections.abc import Iterator

from reconciler.ascend import components
from reconciler.ascend import labels as vendor
from reconciler.ascend.components import CLUSTERD, DEVICE_PLUGIN, NODED, OPERATOR, VOLCANO, Program
from reconciler.core.findings import Finding, error, warning
from reconciler.core.objects import ACJOB, QUEUE, Key, dig, items_of
from reconciler.core.wording import listing
from reconciler.desired.declared_components import Installed
from reconciler.desired.rules.context import Context, is_rescheduled, requests_of
from reconciler.workloads.declared import DeclaredWorkload

GANG = "enableGangScheduling"


def missing_components(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    def absent(*programs: Program) -> list[str]:
        provided = context.config.provided
        return [each.kind for each in programs if each.kind not in provided and not declared(each)]

    def declared(program: Program) -> bool:
        if program is not DEVICE_PLUGIN:
            return bool(context.components.of(program))
        return all(context.components.plugins_for(each.chip_type) for each in requests_of(workload))

    def finding(what: str, kinds: list[str]) -> str:
        them = "it" if len(kinds) == 1 else "them"
        fix = f"declare {them}, or list {them} under `provided` in reconciler.yaml"
        return f"{what} needs {listing(kinds)}, which this repository does not have; {fix}"

    if is_rescheduled(workload) and (kinds := absent(VOLCANO, DEVICE_PLUGIN, CLUSTERD, NODED)):
        where = workload.at_label(vendor.FAULT_SCHEDULING)
        yield warning("missing-component", finding("rescheduling by Volcano", kinds), where)
    elif context.components.of(DEVICE_PLUGIN) and absent(DEVICE_PLUGIN):  # there is one, for other chips
        request = next(
            each for each in requests_of(workload) if not context.components.plugins_for(each.chip_type)
        )
        message = finding(request.resource, [f"a DevicePlugin for the {request.chip_type}"])
        yield warning("missing-component", message, request.template.at_npus(request.resource))
    if workload.kind == ACJOB and (kinds := absent(OPERATOR)):
        yield warning("missing-component", finding("an acjob", kinds), workload.manifest.at("kind"))


def plugin_settings(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    key, rescheduled = workload.manifest.key, is_rescheduled(workload)
    for request in requests_of(workload):
        where = (
            workload.at_label(vendor.FAULT_SCHEDULING)
            if rescheduled
            else request.template.at_npus(request.resource)
        )
        for plugin in (
            context.components.plugins_for(request.chip_type) if request.template.under_volcano else ()
        ):
            if plugin.value("volcanoType") is False:
                what = f"Volcano {'reschedules' if rescheduled else 'places'} {key}"
                message = (
                    f"{what}, and the DevicePlugin at {plugin.at('volcanoType')} does not follow Volcano; "
                    "set its volcanoType to true"
                )
                yield (error if rescheduled or request.dynamic else warning)("volcano-type", message, where)
            if (rescheduled or request.dynamic) and _without_docker_runtime(plugin):
                what = "a dynamic vNPU" if request.dynamic else "rescheduling by Volcano"
                off = (
                    f"the DevicePlugin at {plugin.at('useAscendDocker')} has it off, as CPU binding requires"
                )
                message = f"{what} needs Ascend Docker Runtime, and {off}; install it and turn it on"
                yield (error if request.dynamic else warning)("docker-runtime", message, where)


def gang_scheduling(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    operator = next((each for each in context.components.of(OPERATOR) if each.value(GANG) is False), None)
    if workload.kind != ACJOB or operator is None:
        return
    fix = f"set {GANG} to true at {operator.at(GANG)}"
    if vendor.SCALING_RULE in workload.own_labels:
        message = f"{workload.manifest.key} is scaled by rule, which needs gang scheduling; {fix}"
        yield error("gang-scheduling", message, workload.at_label(vendor.SCALING_RULE))
    elif is_rescheduled(workload):
        message = (
            f"without gang scheduling {workload.manifest.key} has no PodGroup for Volcano to reschedule; "
            f"{fix}"
        )
        yield error("gang-scheduling", message, workload.at_label(vendor.FAULT_SCHEDULING))


def queue(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    path = ("spec", "runPolicy", "schedulingPolicy", "queue") if workload.kind == ACJOB else ("spec", "queue")
    name = dig(workload.manifest.body, *path) if workload.is_job else None
    if (
        isinstance(name, str)
        and name not in ("", components.DEFAULT_QUEUE)
        and Key(*QUEUE, "", name) not in context.keys
    ):
        message = (
            f"this repository has no Queue {name}, and a job gets no pods until its queue exists; declare it"
        )
        yield warning("missing-queue", message, workload.manifest.at(*path))


def _without_docker_runtime(plugin: Installed) -> bool:
    """From v5 the plugin goes by its variable and ignores its flag, but the flag still says what is meant."""
    values = (
        each.get("value")
        for _, each in items_of(plugin.container.get("env"))
        if each.get("name") == components.DOCKER_RUNTIME
    )
    return plugin.value("useAscendDocker") is False or any(value not in (None, "True") for value in values)
