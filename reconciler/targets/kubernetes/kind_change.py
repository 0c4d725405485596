"""Plans the replacement of a workload whose kind has changed.

The Ascend Operator cannot distinguish two workloads of the same name, so the old one is deleted first.
"""

from dataclasses import replace

from reconciler.core.concurrency import for_each
from reconciler.core.objects import Json, Key
from reconciler.core.resources import Resource
from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.targets.kubernetes.diff import recreate
from reconciler.targets.kubernetes.plan import KubernetesPlan
from reconciler.targets.kubernetes.removal import Removal
from reconciler.targets.kubernetes.step import Predecessor, Step
from reconciler.workloads.declared import RANK_TABLE_KINDS, DeclaredWorkload
from reconciler.workloads.registry import WORKLOAD_KINDS


async def plan_kind_changes(plan: KubernetesPlan, client: Client, discovery: Discovery) -> None:
    """Plan what to do when a new workload has the same name as a live workload of another kind.

    If the live workload is being pruned and recreation is allowed, the new workload replaces it. Otherwise,
    the new workload is skipped.
    """
    new_steps = [
        step
        for step in plan.dirty_steps
        if step.is_planned and not step.uid and step.key.group_kind in RANK_TABLE_KINDS
    ]
    declared = {step.key for step in plan.steps} if new_steps else set()
    removals = {removal.entry.key: removal for removal in plan.removals}

    async def find_predecessor(step: Step) -> None:
        workload = DeclaredWorkload.of(step.manifest)
        if not workload:
            return
        for group_kind in RANK_TABLE_KINDS:
            kind = WORKLOAD_KINDS[group_kind]
            key = Key(*group_kind, step.key.namespace, step.key.name)
            involves_job = kind.is_volcano_job or workload.is_job
            may_conflict = (key in removals and involves_job) or workload.needs_unique_name
            if key in declared or not may_conflict:
                continue
            served = await discovery.resource(kind.resource.api_version, kind.resource.kind)
            if served and (live := await client.get(served, key.namespace, key.name)):
                _plan_replacement(step, served, live, removals.get(key))

    await for_each(new_steps, find_predecessor)


def _plan_replacement(step: Step, resource: Resource, live: Json, removal: Removal | None) -> None:
    old = Key.of(live)
    if removal and removal.terminating:
        step.skip(f"{old} is still terminating; a later sync creates the new workload", live)
        return
    if removal is None or removal.change is None:
        reason = (
            f"{old} has the same name as this workload, "
            "and the Ascend Operator cannot distinguish the two; rename or delete one of them"
        )
        step.skip(reason, live)
        return
    deletion = removal.change
    prune_blocker = deletion.reason if deletion.result == "skipped" else ""
    step.plan_recreate()
    if blocker := recreate.missing_opt_in(step.manifest, live) or prune_blocker:
        step.skip(f"this workload has to replace {old}, which would stop the old pods; {blocker}", live)
        reason = f"this workload is kept until {step.key} can replace it"
        removal.change = replace(deletion, result="skipped", reason=reason)
    else:
        step.explain(f"this workload replaces {old}, which is deleted first")
        step.replaces = Predecessor(resource, live["metadata"]["uid"], removal)
