"""Rule `privileged`: an NPU pod should not be privileged, because the pod can then use other pods' chips.

The scheduler does not know that the pod uses those chips, and the pod is not moved when one of those chips
fails.
"""

from collections.abc import Iterator

from reconciler.core.findings import Finding
from reconciler.core.objects import dig
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import CHIPS, Rule
from reconciler.workloads.declared import DeclaredWorkload


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    for template in workload.npu_templates:
        for path, container in template.spec_items("containers"):
            if dig(container, "securityContext", "privileged") is True:
                message = (
                    f"{workload.manifest.key} is privileged, so each of its pods can use every chip on the "
                    "node, including the chips of other pods; remove `privileged: true` from the "
                    "securityContext"
                )
                yield RULE.warning(message, template.at(*path, "securityContext", "privileged"))


RULE = Rule(
    id="privileged",
    topic=CHIPS,
    warning_when="An NPU pod is privileged, so it can use chips that are not assigned to it",
    check_workload=check_workload,
)
