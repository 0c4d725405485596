"""Rule `visible-devices`: a pod should not choose its own chips with ASCEND_VISIBLE_DEVICES.

The scheduler still counts those chips as free, and the pod is not moved when one of those chips fails.
"""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.core.findings import Finding
from reconciler.core.objects import items_of
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import CHIPS, Rule
from reconciler.workloads.declared import DeclaredWorkload

_NO_CHIPS = (None, "", "void")


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    for template in workload.templates:
        for path, container in template.spec_items("containers"):
            for index, variable in items_of(container.get("env")):
                if variable.get("name") == vendor.VISIBLE_DEVICES and variable.get("value") not in _NO_CHIPS:
                    message = (
                        f"{workload.manifest.key} chooses its chips with {vendor.VISIBLE_DEVICES}, but "
                        "another pod might be using those chips; remove the variable"
                    )
                    if not template.npus:
                        message += ", and ask for the chips under resources in the container's spec"
                    yield RULE.warning(message, template.at(*path, "env", index))


RULE = Rule(
    id="visible-devices",
    topic=CHIPS,
    warning_when=(
        "A container sets `ASCEND_VISIBLE_DEVICES` to a fixed value, so the container can use chips that "
        "are not assigned to it"
    ),
    check_workload=check_workload,
)
