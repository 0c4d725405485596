"""Rule `acjob`: an AscendJob must meet the requirements of the Ascend Operator.

When the Operator rejects a job, the Operator writes only an Event or nothing at all, so the mistake is easy
to miss.
"""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.ascend.components import OPERATOR
from reconciler.core.findings import Finding
from reconciler.core.objects import ACJOB, dig
from reconciler.core.wording import suggestion
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import JOBS, Rule
from reconciler.desired.rules.vendor_fields import ACJOB_SCHEDULING_POLICY, GANG_FLAG
from reconciler.workloads.declared import DeclaredWorkload


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    if workload.kind != ACJOB:
        return
    manifest, labels = workload.manifest, workload.own_labels
    framework = labels.get(vendor.FRAMEWORK)
    if framework in vendor.ACJOB_LEADERS:
        yield from _check_roles(workload, framework)
    else:
        problem = "has an unknown value in the label" if framework else "needs the label"
        message = (
            f"{manifest.key} {problem} {vendor.FRAMEWORK}; "
            f"{suggestion(framework or '', vendor.ACJOB_LEADERS)}"
        )
        yield RULE.error(message, manifest.at("metadata", "labels", vendor.FRAMEWORK))
    for template in workload.templates:
        if all(
            container.get("name") != vendor.ACJOB_CONTAINER
            for _, container in template.spec_items("containers")
        ):
            message = (
                f"this role of the acjob has no container named {vendor.ACJOB_CONTAINER}, but the Ascend "
                f"Operator needs one in each role; rename the main container to {vendor.ACJOB_CONTAINER}"
            )
            yield RULE.error(message, template.at("spec", "containers", 0, "name"))
    if dig(manifest.body, "spec", "successPolicy") not in (None, "", "AllWorkers"):
        message = 'successPolicy has an unknown value; set it to AllWorkers or ""'
        yield RULE.error(message, manifest.at("spec", "successPolicy"))
    operators = context.components.of(OPERATOR)
    uses_gangs = all(operator.flag_value(GANG_FLAG) is not False for operator in operators)
    policy = dig(manifest.body, *ACJOB_SCHEDULING_POLICY)
    if uses_gangs and isinstance(policy, dict) and not policy.get("queue"):
        message = "schedulingPolicy has no queue, but the Ascend Operator needs one; add `queue: default`"
        yield RULE.error(message, manifest.at(*ACJOB_SCHEDULING_POLICY))
    if vendor.SCALING_RULE in labels and not labels.keys() >= {vendor.SCALING_GROUP, vendor.JOB_ID}:
        message = (
            f"a job with the label {vendor.SCALING_RULE} also needs the labels {vendor.SCALING_GROUP} and "
            f"{vendor.JOB_ID}; add the missing labels"
        )
        yield RULE.error(message, workload.label_location(vendor.SCALING_RULE))


def _check_roles(workload: DeclaredWorkload, framework: str) -> Iterator[Finding]:
    manifest, leader = workload.manifest, vendor.ACJOB_LEADERS[framework]
    roles = {template.role: template for template in workload.templates}
    unknown_roles = [role for role in roles if role not in (leader, vendor.ACJOB_WORKER)]
    for role in unknown_roles:
        message = f"a {framework} job cannot have the role {role}; name it {leader} or {vendor.ACJOB_WORKER}"
        yield RULE.error(message, manifest.at("spec", "replicaSpecs", role))
    chips = sum(template.replicas * template.npus.total() for template in workload.templates)
    leader_is_optional = framework == "mindspore" and roles and chips <= 1
    if leader in roles and roles[leader].replicas != 1:
        message = (
            f"a job must have exactly one {leader} pod; set `replicas` to 1 for this role, and move the "
            f"other replicas to the role {vendor.ACJOB_WORKER}"
        )
        yield RULE.error(message, manifest.at(*roles[leader].replicas_path))
    elif leader not in roles and not unknown_roles and not leader_is_optional:
        message = f"{manifest.key} has no {leader} role; add that role, with 1 replica"
        yield RULE.error(message, manifest.at("spec", "replicaSpecs"))


RULE = Rule(
    id="acjob",
    topic=JOBS,
    error_when=(
        "The Ascend Operator would reject an acjob. Either the acjob's `framework` label, a role name, the "
        "number of leader pods or `successPolicy` is wrong, or the acjob lacks a container named `ascend`, "
        "a queue, or a label that scaling needs"
    ),
    check_workload=check_workload,
)
