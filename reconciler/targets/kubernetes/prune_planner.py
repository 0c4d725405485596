"""Plans what has left the repository."""

from collections import Counter
from collections.abc import Collection

from reconciler.core import sync_annotations
from reconciler.core.changes import Change
from reconciler.core.concurrency import for_each
from reconciler.core.findings import warning
from reconciler.core.objects import (
    AUTOSCALER,
    CRD,
    NAMESPACE,
    Json,
    Key,
    defined_kind,
    dig,
    scale_target,
    texts_in,
)
from reconciler.core.resources import Resource
from reconciler.core.wording import count
from reconciler.desired import apply_order
from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import ApiError
from reconciler.state.inventory import InventoryEntry
from reconciler.targets.kubernetes.diff import prune_guards
from reconciler.targets.kubernetes.plan import Plan
from reconciler.targets.kubernetes.step import Removal, Step

_UNTOLD = ("Event", "Endpoints", "EndpointSlice", "ControllerRevision")


async def plan_removals(
    plan: Plan,
    client: Client,
    discovery: Discovery,
    gone: Collection[InventoryEntry],
    brakes: prune_guards.PruneLimits,
) -> None:
    declared_uids = {step.uid for step in plan.steps if step.uid}

    async def judge(entry: InventoryEntry) -> Removal | None:
        key = entry.key
        # With its CRD deleted, the object has gone too.
        resource = await discovery.any_version(entry.api_version, entry.kind)
        body = await client.get(resource, key.namespace, key.name) if resource else None
        action, reason = prune_guards.decide_prune(body, plan.desired.name, declared_uids)
        if action == "delete" and body and (why := await _objection(plan, body)):
            action, reason = prune_guards.PruneDecision("keep", why)
        if reason:
            plan.notes.append(warning("not-pruned", f"{key} is no longer declared, and stays: {reason}"))
        if action == "forget" or not resource or not body:
            return None
        change = None
        if action == "delete":
            reason = await _side_effects(plan, client, discovery, body)
            last = sync_annotations.is_pruned_last(body)
            change = Change("delete", resource.api_version, key, reason=reason, last=last)
        return Removal(entry, resource, body["metadata"]["uid"], change, sync_annotations.wave_of(body))

    told = len(plan.notes)
    plan.removals = [each for each in await for_each(gone, judge) if each]
    plan.notes[told:] = sorted(plan.notes[told:], key=str)
    plan.removals.sort(key=lambda each: (each.place, apply_order.apply_order(each.entry.key)), reverse=True)
    deletions = sum(removal.change is not None for removal in plan.removals)
    if reason := brakes.blocked_reason(deletions, plan.slot.value.objects_before if plan.slot.value else 0):
        for removal in plan.removals:
            if removal.change:
                removal.change = removal.change.skipped(reason)


async def _side_effects(plan: Plan, client: Client, discovery: Discovery, live: Json) -> str:
    """Describe what else happens when this object is deleted, if anything does."""
    group_kind = Key.of(live).group_kind
    if group_kind in (NAMESPACE, CRD):
        return await _contents(client, discovery, live)
    if group_kind == AUTOSCALER and any(step.key == scale_target(live) for step in plan.steps):
        return f"the next sync then gives {scale_target(live)} the replicas that git sets"
    return ""


async def spare_what_is_in_use(plan: Plan, client: Client, steps: Collection[Step]) -> None:
    """A workload that is left as it is may still mount what git has dropped."""
    for step in steps if plan.removals else ():
        body = step.manifest.body
        if step.resource and (sync_annotations.frozen_by(body) or sync_annotations.is_create_only(body)):
            step.left = await client.get(step.resource, step.key.namespace, step.key.name)
        named = set(texts_in(dig(step.left, "spec")))
        for removal in plan.removals:
            key = removal.entry.key
            if removal.change and key.name in named and key.namespace in ("", step.key.namespace):
                reason = f"{Key.of(step.left or {})} is left as it is, and still names it"
                removal.change = removal.change.skipped(reason)


async def _objection(plan: Plan, live: Json) -> str:
    emptied = not plan.desired.manifests  # the nearest thing here to deleting an Application
    if not plan.desired.revision.config.prune:
        return "the settings say prune: false"
    if held := prune_guards.find_dependent(live, (each.key for each in plan.desired.manifests)):
        return f"{held} is still declared, and would go with it"
    if emptied and sync_annotations.has_option(live, "Delete=false"):
        return "it has Delete=false, and nothing else is declared"
    asked = ("Prune=confirm", *(["Delete=confirm"] if emptied else []))
    if sync_annotations.has_option(live, *asked) and not plan.overrides.prune_uncommitted:
        return "it asks for a confirmation; give that with: reconciler sync --prune"
    return await plan.siblings.claim_on(Key.of(live))


async def _contents(client: Client, discovery: Discovery, live: Json) -> str:
    """What goes with a Namespace or a CRD, whoever's it is."""
    key, kinds = Key.of(live), (await discovery.declarable_resources())[0]
    if key.group_kind == CRD:
        kinds = [
            each for each in kinds if (each.api_version.rpartition("/")[0], each.kind) == defined_kind(live)
        ]

    async def counted(resource: Resource) -> int:
        try:
            return sum(
                [
                    len(page)
                    async for page, _ in client.pages(
                        resource, key.name if key.group_kind == NAMESPACE else ""
                    )
                ]
            )
        except ApiError:
            return 0

    kinds = [
        each for each in kinds if each.kind not in _UNTOLD and (each.namespaced or key.group_kind == CRD)
    ]
    tally = +Counter(
        {each.kind: number for each, number in zip(kinds, await for_each(kinds, counted), strict=True)}
    )
    return (
        f"with it go {', '.join(count(number, kind) for kind, number in sorted(tally.items()))}"
        if tally
        else ""
    )
