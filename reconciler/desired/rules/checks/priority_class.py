"""Rule `priority-class`: a workload with a PriorityClass expects a Volcano that can preempt.

Neither Volcano's default configuration nor MindCluster's can. This is only a warning, because a priority also
orders the pods that wait.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from reconciler.api.documents import Manifest
from reconciler.ascend import scheduler_conf
from reconciler.ascend.components import VOLCANO
from reconciler.core.findings import Finding, Location, errors_in
from reconciler.core.objects import FieldPath, annotations_of, dig, value_at
from reconciler.core.waivers import waived_rules
from reconciler.core.wording import count
from reconciler.desired.declared_components import scheduler_conf_of
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import JOBS, Rule
from reconciler.workloads.declared import DeclaredWorkload

# Where a vcjob, and an acjob or one of Kubeflow's jobs, name the class of their PodGroup.
_JOB_FIELDS: tuple[FieldPath, ...] = (
    ("spec", "priorityClassName"),
    ("spec", "runPolicy", "schedulingPolicy", "priorityClass"),
)
_FIRST_RELEASE = (26, 1)  # in which the Ascend plugin chooses the pods to preempt


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    # This is no check of a workload, because the context has neither ConfigMaps nor PriorityClasses.
    obstacle = _obstacle(desired, context)
    if obstacle is None or errors_in(desired.findings):  # an unreadable document might be the PriorityClass
        return
    never_preempt = {
        manifest.key.name
        for manifest in desired.by_kind.get(("scheduling.k8s.io/v1", "PriorityClass"), ())
        if _never_preempts(manifest)
    }
    users = defaultdict(list)
    for manifest in desired.manifests:
        for name, source in manifest.compute_cached(_classes_under_volcano).items():
            if name not in never_preempt and RULE.id not in waived_rules(annotations_of(manifest.body)):
                users[name].append((manifest.key, source))
    for name, ((key, source), *others) in users.items():
        message = (
            f"{key} has the PriorityClass {name}, but Volcano will not preempt other pods for it: "
            f"{obstacle}. If the class should only order the pods that wait, waive this rule"
        )
        if others:
            message += f" (the same applies to {count(len(others), 'other object')})"
        yield RULE.warning(message, source)


def _obstacle(desired: Desired, context: RuleContext) -> str | None:
    """Return why the repository's Volcano cannot preempt, with the fix. None means it can, or is unknown."""
    schedulers = context.components.of(VOLCANO)
    for scheduler in schedulers:
        flags = scheduler.command_line.values if scheduler.command_line else {}
        if flags.get("priority-class") == "false" and len(schedulers) == 1:
            where = scheduler.template.at("spec", "containers")
            return f"the scheduler at {where} has the flag --priority-class=false; remove the flag"
        if posixpath.basename(flags.get("scheduler-conf", "")) not in ("", "true", scheduler_conf.KEY):
            return None
    configs = [
        manifest
        for manifest in desired.by_kind.get(("v1", "ConfigMap"), ())
        if scheduler_conf_of(manifest) is not None
    ]
    obstacles = [config.compute_cached(_obstacle_in) for config in configs]
    if not obstacles or not obstacles[0] or not all(obstacles):
        return None
    place = f"at {configs[0].at('data', scheduler_conf.KEY)}"
    for scheduler in schedulers:
        if scheduler.manifest.component:  # what it renders has its location, but the fix is in its base
            place = f"in {scheduler.manifest.component.spec.manifest}"
    text = f"its {scheduler_conf.KEY} {place} {obstacles[0].problem}; {obstacles[0].fix}"
    is_current = any(scheduler.release and scheduler.release >= _FIRST_RELEASE for scheduler in schedulers)
    if scheduler_conf.PLUGIN.search(scheduler_conf_of(configs[0]) or "") and not is_current:
        text += ". MindCluster supports the preemption of NPU pods from v{}.{}".format(*_FIRST_RELEASE)
    return text


def _obstacle_in(config: Manifest) -> scheduler_conf.PreemptionObstacle | None:
    return scheduler_conf.preemption_obstacle(scheduler_conf_of(config) or "")


def _never_preempts(priority_class: Manifest) -> bool:
    value = priority_class.body.get("value")
    # A class that is not above the default priority only marks pods that others may preempt.
    return priority_class.body.get("preemptionPolicy") == "Never" or (type(value) is int and value <= 0)


def _classes_under_volcano(manifest: Manifest) -> dict[str, Location]:
    """Return the PriorityClasses of a workload's pods that Volcano schedules, and where each is named."""
    workload = DeclaredWorkload.of(manifest)
    templates = [template for template in workload.templates if template.uses_volcano] if workload else []
    if not templates:
        return {}
    named = [(value_at(manifest.body, path), path) for path in _JOB_FIELDS]
    for template in templates:
        if dig(template.body, "spec", "preemptionPolicy") != "Never":
            path = (*template.path, "spec", "priorityClassName")
            named.append((dig(template.body, "spec", "priorityClassName"), path))
    # Kubernetes' own classes protect a pod from eviction, and are set without any wish to preempt.
    return {
        name: manifest.at(*path)
        for name, path in reversed(named)
        if isinstance(name, str) and name and not name.startswith("system-")
    }


RULE = Rule(
    id="priority-class",
    topic=JOBS,
    warning_when=(
        "Volcano schedules a workload that has a PriorityClass, but the repository's Volcano configuration "
        "[cannot preempt](serving.md#priorities)"
    ),
    check_repository=check_repository,
)
