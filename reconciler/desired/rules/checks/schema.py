"""Rule `schema`: finds values in a pod template that the API server rejects."""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.core.findings import Finding
from reconciler.core.objects import DEPLOYMENT, STATEFUL_SET, dig
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import ANY_OBJECT, Rule
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    for template in workload.templates:
        yield from _check_metadata(template)
    for template in workload.templates:
        if workload.is_job:
            yield from _check_images(template)
        if workload.kind in (DEPLOYMENT, STATEFUL_SET):
            yield from _check_restart_policy(template)


def _check_metadata(template: PodTemplate) -> Iterator[Finding]:
    """Find labels and annotations whose values are not strings.

    YAML does not read an unquoted `on`, `off` or `null` as a string. A custom resource can accept the wrong
    value in its pod template, and the mistake then shows only when the pod is created.
    """
    for field in ("labels", "annotations"):
        mapping = dig(template.body, "metadata", field)
        if not isinstance(mapping, dict):
            continue
        for key, value in mapping.items():
            # Null means "not set", except for the DVPP label, where "null" is one of the valid values.
            if not isinstance(value, str) and (value is not None or key == vendor.VNPU_DVPP):
                message = f"the value of {key} must be a string; put it in quotes"
                yield RULE.error(message, template.at("metadata", field, key))


def _check_images(template: PodTemplate) -> Iterator[Finding]:
    for path, container in template.spec_items("containers"):
        if not container.get("image"):
            yield RULE.error("this container has no image; add the field `image`", template.at(*path))


def _check_restart_policy(template: PodTemplate) -> Iterator[Finding]:
    if dig(template.body, "spec", "restartPolicy") not in (None, "", "Always"):
        message = f"a {template.manifest.key.kind} only allows restartPolicy: Always; remove restartPolicy"
        yield RULE.error(message, template.at("spec", "restartPolicy"))


RULE = Rule(
    id="schema",
    topic=ANY_OBJECT,
    error_when=(
        "A pod's label or annotation is not a string, such as an unquoted `off`. "
        "A container of a vcjob or acjob has no image. "
        "A Deployment or StatefulSet has a `restartPolicy` other than `Always`"
    ),
    check_workload=check_workload,
    checks_node_jobs=True,
)
