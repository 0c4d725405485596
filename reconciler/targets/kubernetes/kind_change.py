"""A workload that changes its kind. The Operator cannot tell it from the one before, so that goes first."""

from dataclasses import replace

from reconciler.core.concurrency import for_each
from reconciler.core.objects import ACJOB, VCJOB, Json, Key, group_of
from reconciler.core.resources import ACJOBS, DEPLOYMENTS, STATEFUL_SETS, VCJOBS, Resource
from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.targets.kubernetes.diff import recreate
from reconciler.targets.kubernetes.plan import Plan
from reconciler.targets.kubernetes.step import Predecessor, Removal, Step
from reconciler.workloads.declared import RANK_TABLE_KINDS, DeclaredWorkload


async def plan_successions(plan: Plan, client: Client, discovery: Discovery) -> None:
    new = [
        each for each in plan.due if each.planned and not each.uid and each.key.group_kind in RANK_TABLE_KINDS
    ]
    declared = {step.key for step in plan.steps} if new else set()
    removals = {each.entry.key: each for each in plan.removals}

    async def look(step: Step) -> None:
        workload = DeclaredWorkload.of(step.manifest)
        for resource in (DEPLOYMENTS, VCJOBS, STATEFUL_SETS, ACJOBS) if workload else ():
            assert workload
            key = Key(group_of(resource.api_version), resource.kind, step.key.namespace, step.key.name)
            edited = key in removals and not {key.group_kind, workload.kind}.isdisjoint((VCJOB, ACJOB))
            asked = key not in declared and (edited or workload.needs_unique_name)
            served = await discovery.resource(resource.api_version, resource.kind) if asked else None
            if served and (live := await client.get(served, key.namespace, key.name)):
                _follow(step, served, live, removals.get(key))

    await for_each(new, look)


def _follow(step: Step, resource: Resource, live: Json, removal: Removal | None) -> None:
    old = Key.of(live)
    if removal is None or removal.change is None:
        step.skip(
            f"{old} has its name, and the Operator cannot tell the two apart; rename or delete one", live
        )
        return
    deletion = removal.change
    why_kept = deletion.reason if deletion.result == "skipped" else ""
    step.plan_recreate()
    if why := recreate.missing_opt_in(step.manifest, live) or why_kept:
        step.skip(f"it takes the place of {old}, whose pods would stop; {why}", live)
        reason = f"it stays until {step.key} can take its place"
        removal.change = replace(deletion, result="skipped", reason=reason)
    else:
        step.explain(f"it takes the place of {old}, which is deleted first")
        step.replaces = Predecessor(resource, live["metadata"]["uid"], removal)
