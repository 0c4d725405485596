"""Rule `missing-namespace`: the repository should declare the namespaces of its components and steps."""

from collections.abc import Iterator

from reconciler.ascend.components import CLUSTERD, DEVICE_PLUGIN
from reconciler.core.findings import Finding, errors_in
from reconciler.core.objects import NAMESPACE, Key, annotations_of
from reconciler.core.waivers import waived_rules
from reconciler.core.wording import close_match
from reconciler.desired.declared_components import DeclaredComponent
from reconciler.desired.model import Desired
from reconciler.desired.node_job_manifests import declared_node_jobs
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import COMPONENTS, MAINTENANCE, Rule

_CLUSTERD_STATE_NAMESPACE = "cluster-system"  # where ClusterD keeps its public faults across a restart
_BUILT_IN = ("default", "kube-system")


def check_component(component: DeclaredComponent, context: RuleContext) -> Iterator[Finding]:
    manifest = component.manifest
    if not manifest.component:
        return  # with the vendor's plain manifests, creating the namespaces is a manual step
    needed = {manifest.key.namespace}
    if component.program is CLUSTERD:
        needed.add(_CLUSTERD_STATE_NAMESPACE)
    needed.discard(DEVICE_PLUGIN.namespace)  # kube-system always exists
    for name in sorted(needed):
        if Key(*NAMESPACE, "", name) not in context.keys:
            message = (
                f"MindCluster needs the Namespace {name}, and no component creates it; declare the Namespace"
            )
            yield RULE.warning(message, manifest.source)


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    """Find the steps and burn-in tests whose namespace the repository neither declares nor uses."""
    jobs = {job.owner: job for job in declared_node_jobs(desired)}  # a plan's steps share their namespace
    if not jobs or errors_in(desired.findings):
        return
    known = {key.name if key.group_kind == NAMESPACE else key.namespace for key in context.keys}
    known |= {context.config.namespace, *_BUILT_IN}
    for owner, job in jobs.items():
        name = job.manifest.key.namespace
        if name not in known and RULE.id not in waived_rules(annotations_of(job.manifest.body)):
            intended = close_match(name, known)
            fix = f"declare it, or if the cluster has it already, allow {RULE.id} in reconciler.yaml"
            fix = f"did you mean {intended}?" if intended else fix
            message = f"the Jobs of {owner} run in the Namespace {name}, which is not declared; {fix}"
            yield NODE_JOB_RULE.warning(message, job.namespace_source)


RULE = Rule(
    id="missing-namespace",
    topic=COMPONENTS,
    warning_when=(
        "A component needs a Namespace, such as `mindx-dl` or `cluster-system`, that is not declared"
    ),
    check_component=check_component,
    once_per_repository=True,
)
NODE_JOB_RULE = Rule(
    id="missing-namespace",
    topic=MAINTENANCE,
    warning_when="The repository neither declares nor uses the namespace of a plan's steps or of `burnIn`",
    check_repository=check_repository,
)
