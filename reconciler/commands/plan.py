"""`plan`: against the cluster, or against another revision. It writes nothing."""

import time
from contextlib import suppress
from dataclasses import replace

from reconciler.capacity.assessment import assess, findings_of
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload, asks_for_chips, revised
from reconciler.capacity.sync_waves import awaited_below
from reconciler.cluster.limits import Limits
from reconciler.cluster.snapshot import Cluster
from reconciler.commands.sync import as_controlled, report_decision
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.findings import errors_in, warning
from reconciler.daemon.dry_run_fault_loop import AsIfSynced
from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.remediation import enforcement
from reconciler.remediation.decision import needs_pods, preview
from reconciler.remediation.observer import Observer
from reconciler.state.ledger import Ledger
from reconciler.targets import controls
from reconciler.targets.combined_plan import Planners, Plans
from reconciler.targets.drift_attribution import attribute
from reconciler.targets.kubernetes.diff.between_revisions import review_of
from reconciler.targets.kubernetes.plan import Plan
from reconciler.targets.outcome import Outcome
from reconciler.targets.overrides import Overrides
from reconciler.targets.selection import Targets
from reconciler.targets.slurm.drains import loop
from reconciler.workloads.declared import POD_MAKERS


async def plan(
    targets: Targets,
    loader: Loader,
    desired: Desired,
    overrides: Overrides,
    outcome: Outcome,
    target: str | None = None,
) -> None:
    """`target` is the commit that a pull request is to be merged into."""
    desired, held = await as_controlled(targets, loader, desired, outcome)
    if outcome.failed:
        return
    planned = await Planners(targets, desired.name, loader).plan(desired, overrides, preview=True)
    planned.notes += controls.notices(desired, held.suspension_of(desired.name))
    planned.report_to(outcome)
    base = await _attribute(loader, planned, outcome, target) if outcome.changes or target else None
    outcome.review = review_of(base, desired, outcome.changes, offline=False)
    as_if = AsIfSynced(planned.kubernetes) if planned.kubernetes and not outcome.failed else loop.as_it_is
    if targets.client and planned.kubernetes:
        await _assess(targets.client, planned.kubernetes, as_if, outcome)
    if planned.slurm and not outcome.failed:
        outcome.changes += await loop.preview(targets, planned.slurm, as_if)


async def _assess(client: Client, planned: Plan, as_if: loop.AsIf, outcome: Outcome) -> None:
    assert outcome.review
    ledger, observer, now = await store.ledger_slot().read(client) or Ledger(), Observer(client), time.time()
    manifests = {step.key: step.manifest for step in (*planned.steps, *planned.hooks)}
    assessed = not outcome.failed and (
        any(
            each.key.group_kind in POD_MAKERS or each.key.group == well_known.GROUP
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
    workloads = list(revised(manifests, outcome.changes, sizes))
    limits = cluster.limits.with_declared(manifest.body for manifest in manifests.values())
    before, after = (
        _tenancy(cluster, ledger, now, [], limits),
        _tenancy(as_if(cluster), ledger, now, workloads, limits),
    )
    after = replace(after, awaited_below=awaited_below(manifests.values(), outcome.changes))
    report_decision(after.decision, outcome)
    outcome.review = assess(outcome.review, before, after, outcome.changes)
    outcome.findings += findings_of(outcome.review, planned.desired)


def _tenancy(
    cluster: Cluster, ledger: Ledger, now: float, workloads: list[ProjectedWorkload], limits: Limits
) -> ProjectedCluster:
    decision = preview(cluster, ledger, now)
    return ProjectedCluster(enforcement.with_taints(cluster, decision.taints), decision, workloads, limits)


async def _attribute(loader: Loader, planned: Plans, outcome: Outcome, target: str | None) -> Desired | None:
    """Gives the base that it went by. With none at hand, only the digests tell what is drift."""
    revision, stored = planned.desired.revision, planned.stored
    synced = stored.revision if stored and stored.origin.repository == revision.origin.repository else None
    shared = loader.repository.merge_base(revision.commit, synced)
    if synced and shared and shared != synced and not revision.pinned_over:
        message = (
            f"the cluster is at {synced[:7]}, which this revision does not include, "
            "so the plan undoes it too; merge or rebase"
        )
        outcome.findings.append(warning("behind", message))
    # The cluster may hold uncommitted changes, and to undo those is this revision's doing.
    commit = loader.repository.merge_base(revision.commit, target) or (
        None if stored and stored.uncommitted else shared
    )
    with suppress(Failure):
        if (
            commit
            and not revision.pinned_over
            and not errors_in((base := await loader.other_aside(commit)).findings)
        ):
            attribute(outcome.changes, base, planned.desired)
            return base
    return None
