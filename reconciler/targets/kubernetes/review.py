"""Adds fit, headroom and a preview of fault handling to the outcome of `plan`, from the live cluster."""

import time
from dataclasses import replace

from reconciler.capacity.assessment import assess_capacity, capacity_findings
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload, asks_for_chips, project_workloads
from reconciler.capacity.sync_waves import last_wave_to_apply
from reconciler.cluster.limits import Limits
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.remediation import enforcement
from reconciler.remediation.decision import needs_pods, preview
from reconciler.remediation.observer import Observer
from reconciler.state.ledger import Ledger
from reconciler.targets.kubernetes.fault_pass import report_decision
from reconciler.targets.kubernetes.plan import Plan
from reconciler.targets.outcome import Outcome
from reconciler.targets.target import ClusterProjection
from reconciler.workloads.declared import WORKLOAD_GROUP_KINDS


async def review_plan(client: Client, planned: Plan, as_if: ClusterProjection, outcome: Outcome) -> None:
    assert outcome.review
    ledger, observer, now = (
        await store.ledger_document().read(client) or Ledger(),
        Observer(client),
        time.time(),
    )
    manifests = {step.key: step.manifest for step in (*planned.steps, *planned.hooks)}
    assessed = not outcome.failed and (
        any(
            each.key.group_kind in WORKLOAD_GROUP_KINDS or each.key.group == well_known.GROUP
            for each in outcome.changes
        )
        or any(map(asks_for_chips, manifests.values()))
    )
    await observer.load(lambda cluster: assessed or needs_pods(as_if(cluster), ledger, now))
    cluster = observer.cluster()
    if not assessed:
        report_decision(preview(as_if(cluster), ledger, now), outcome)
        return
    sizes = {each.key: each.replicas for each in cluster.workloads.values()}
    workloads = list(project_workloads(manifests, outcome.changes, sizes))
    limits = cluster.limits.with_declared(manifest.body for manifest in manifests.values())
    before, after = (
        _tenancy(cluster, ledger, now, [], limits),
        _tenancy(as_if(cluster), ledger, now, workloads, limits),
    )
    after = replace(after, last_wave_to_apply=last_wave_to_apply(manifests.values(), outcome.changes))
    report_decision(after.decision, outcome)
    outcome.review = assess_capacity(outcome.review, before, after, outcome.changes)
    outcome.findings += capacity_findings(outcome.review, planned.desired)


def _tenancy(
    cluster: Cluster, ledger: Ledger, now: float, workloads: list[ProjectedWorkload], limits: Limits
) -> ProjectedCluster:
    decision = preview(cluster, ledger, now)
    return ProjectedCluster(enforcement.with_taints(cluster, decision.taints), decision, workloads, limits)
