"""Rule `max-retry`: a vcjob with a RestartJob policy needs a `maxRetry` that allows a restart."""

from collections.abc import Iterator

from reconciler.api.documents import Manifest
from reconciler.core.findings import Finding
from reconciler.core.objects import VCJOB, FieldPath, dig, items_of
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import requests_of
from reconciler.desired.rules.rule import JOBS, Rule
from reconciler.workloads.declared import DeclaredWorkload


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    if workload.kind != VCJOB:
        return
    manifest = workload.manifest
    max_retry = dig(manifest.body, "spec", "maxRetry")
    if max_retry not in (None, 0, 1) or not requests_of(workload):
        return
    policy_path = _first_restart_policy(manifest)
    if policy_path is None:
        return
    effect = (
        f"so {manifest.key} fails instead of restarting when its RestartJob policy is first triggered; set "
        "maxRetry to 3 to allow two restarts"
    )
    if max_retry is None:
        message = f"maxRetry is not set and has no default in MindCluster's Volcano, {effect}"
        yield RULE.error(message, manifest.at(*policy_path))
    else:
        yield RULE.warning(f"maxRetry is {max_retry}, {effect}", manifest.at("spec", "maxRetry"))


def _first_restart_policy(manifest: Manifest) -> FieldPath | None:
    """Return the path of the first RestartJob policy in a vcjob or in one of the vcjob's tasks."""
    spec = manifest.body.get("spec")
    tasks = [(("spec", "tasks", index), task) for index, task in items_of(dig(spec, "tasks"))]
    for path, job_or_task in [(("spec",), spec), *tasks]:
        for index, policy in items_of(dig(job_or_task, "policies")):
            if policy.get("action") == "RestartJob":
                return (*path, "policies", index)
    return None


RULE = Rule(
    id="max-retry",
    topic=JOBS,
    error_when="A vcjob has a `RestartJob` policy and no `maxRetry`",
    warning_when="A vcjob has a `RestartJob` policy and a `maxRetry` that allows no restart",
    check_workload=check_workload,
)
