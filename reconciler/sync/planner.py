"""The one planner behind `plan`, `sync` and `run`. It writes nothing."""

from dataclasses import replace

from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.concurrency import for_each
from reconciler.kube.discovery import Discovery
from reconciler.plan import order, prune
from reconciler.plan.declarations import declaration_changes
from reconciler.plan.digests import Digester
from reconciler.plan.nodes import Relabelling, label_changes
from reconciler.plan.ownership import marked
from reconciler.rules.checks import duplicates
from reconciler.spec import seeds
from reconciler.spec.documents import Desired
from reconciler.spec.findings import Failure, count, error, warning
from reconciler.spec.inventory import Entry, Inventory
from reconciler.spec.objects import NODE, SECRET, Key
from reconciler.spec.outcome import Change
from reconciler.spec.overrides import Overrides
from reconciler.sync.dry_run import Step
from reconciler.sync.live import LiveObjects
from reconciler.sync.plan import NodeStep, Plan, Removal


async def make_plan(
    client: Client, live: LiveObjects, desired: Desired, overrides: Overrides, *, preview: bool = False
) -> Plan:
    slot = store.inventory_slot(desired.name)
    inventory = await slot.read(client)
    has_secrets = any(manifest.key.group_kind == SECRET for manifest in desired.manifests)
    plan = Plan(
        desired, overrides, slot, Digester(await store.read_digest_key(client) if has_secrets else None)
    )
    if inventory:
        _check_inventory(plan, inventory, preview)
    discovery = Discovery(client)
    stored = {entry.key: entry for entry in inventory.entries} if inventory else {}
    brakes = prune.Brakes(
        desired.revision.uncommitted and not overrides.prune_uncommitted, overrides.allow_mass_prune
    )

    plan.hold = brakes.hold(0, 0)
    await _plan_objects(plan, client, discovery, live, stored)
    await _plan_removals(plan, client, discovery, stored, brakes)
    if desired.pools or (inventory and inventory.node_labels):
        await _plan_nodes(plan, live, brakes)
    plan.declarations = declaration_changes(desired, inventory, plan.hold)
    return plan


def check_source(desired: Desired, inventory: Inventory | None) -> None:
    if inventory and not desired.revision.origin.continues(inventory.origin):
        message = (
            f"the name {desired.name} is synced from {inventory.origin}, not {desired.revision.origin}; "
            "choose another --name, or hand its objects to this source with --adopt"
        )
        raise Failure("other-source", message)


def _check_inventory(plan: Plan, inventory: Inventory, preview: bool) -> None:
    try:
        if not plan.overrides.adopt:
            check_source(plan.desired, inventory)
    except Failure as failure:
        if not preview:
            raise
        plan.notes.append(warning(failure.finding.rule, f"sync would refuse: {failure}"))
    if inventory.entries and not plan.desired.manifests and not plan.overrides.allow_empty:
        held = count(len(inventory.entries), "object")
        raise Failure(
            "empty",
            f"no objects are declared, and {held} would be pruned; give --allow-empty if that is meant",
        )


async def _plan_objects(
    plan: Plan, client: Client, discovery: Discovery, live: LiveObjects, stored: dict[Key, Entry]
) -> None:
    name, declared = plan.desired.name, {manifest.key for manifest in plan.desired.manifests}
    await for_each({manifest.api_version for manifest in plan.desired.manifests}, discovery.kinds)
    for manifest in plan.desired.manifests:
        resource = await discovery.resource(manifest.api_version, manifest.key.kind)
        if resource and not resource.namespaced:
            manifest = manifest.with_metadata(namespace=None)
        seed = manifest.body.get("data") if seeds.job_of(manifest.key, declared) is not None else None
        if seed is not None:  # never applied, so never ours to revert
            manifest = replace(
                manifest, body={key: value for key, value in manifest.body.items() if key != "data"}
            )
        plan.steps.append(Step(marked(manifest, name), resource, seed))
    plan.steps.sort(key=lambda step: order.manifest_order(step.manifest))
    plan.notes += duplicates(step.manifest for step in plan.steps)  # which scopes can reveal

    tracked = [(step, step.resource) for step in plan.steps if step.resource and step.key in stored]
    await live.cover({resource for _, resource in tracked})
    for step, resource in [] if plan.overrides.full else tracked:
        seen = live.get(resource, step.key)
        if seen and plan.digester.in_sync(step.manifest, seen, stored[step.key]):
            step.live, step.uid = seen, seen.uid
    for step, _ in tracked:
        step.drift = not step.live and plan.digester.is_unchanged(step.manifest, stored[step.key])
    await plan.dry_run(client).examine([step for step in plan.steps if not step.live])


async def _plan_removals(
    plan: Plan, client: Client, discovery: Discovery, stored: dict[Key, Entry], brakes: prune.Brakes
) -> None:
    declared_uids = {step.uid for step in plan.steps if step.uid}
    gone = sorted(stored.keys() - {step.key for step in plan.steps}, key=order.apply_order, reverse=True)

    async def judge(key: Key) -> tuple[Removal | None, str]:
        entry = stored[key]
        # With its CRD deleted, the object has gone too.
        resource = await discovery.any_version(entry.api_version, entry.kind)
        body = await client.get(resource, key.namespace, key.name) if resource else None
        action, reason = prune.verdict(body, plan.desired.name, declared_uids)
        if action == "delete" and not plan.desired.revision.config.prune:
            action, reason = prune.Verdict("keep", "the settings say prune: false")
        if action == "delete" and body and (held := prune.dependant(body, (step.key for step in plan.steps))):
            action, reason = prune.Verdict("keep", f"{held} is still declared, and would go with it")
        if action == "forget" or not resource or not body:
            return None, reason
        change = Change("delete", resource.api_version, key) if action == "delete" else None
        return Removal(entry, resource, body["metadata"]["uid"], change), reason

    for key, (removal, reason) in zip(gone, await for_each(gone, judge), strict=True):
        if removal:
            plan.removals.append(removal)
        if reason:
            plan.notes.append(warning("not-pruned", f"{key} is no longer declared, and stays: {reason}"))
    deletions = [removal.change for removal in plan.removals if removal.change]
    if reason := brakes.hold(len(deletions), plan.slot.value.objects_before if plan.slot.value else 0):
        for change in deletions:
            change.result, change.reason = "skipped", reason


async def _plan_nodes(plan: Plan, live: LiveObjects, brakes: prune.Brakes) -> None:
    desired = plan.desired
    nodes = await live.node_labels()
    ours = plan.slot.value.node_labels if plan.slot.value else {}
    pool_of = {name: pool for pool in desired.pools.values() for name in pool.spec.node_names}
    for pool in desired.pools.values():
        if missing := [name for name in pool.spec.node_names if name not in nodes]:
            names = ", ".join(missing[:3]) + (f" and {len(missing) - 3} more" if len(missing) > 3 else "")
            message = f"the cluster has no node {names}; nodes are labelled once they join, and never created"
            plan.notes.append(
                warning("missing-node", message, desired.declared_in[pool.key].at("spec", "nodes"))
            )

    for name in sorted((pool_of.keys() | ours.keys()) & nodes.keys()):
        wanted = pool_of[name].node_labels if name in pool_of else {}
        relabelling = Relabelling(wanted, ours.get(name, {}), may_remove=desired.revision.config.prune)
        plan.nodes.append(NodeStep(name, relabelling, nodes[name]))
    leaving = sum(not node.relabelling.wanted for node in plan.nodes)
    held = brakes.hold(leaving, plan.slot.value.nodes_before if plan.slot.value else 0)
    for node in plan.nodes:
        source = desired.declared_in[pool_of[node.name].key].source if node.name in pool_of else None
        if (rival := node.relabelling.rival_pool(node.live)) and not plan.overrides.adopt:
            message = f"node {node.name} was put in pool {rival} by somebody else; take it with --adopt"
            plan.notes.append(error("other-owner", message, source))
        if patch := node.relabelling.patch(node.live):
            node.change = Change(
                "update", "v1", Key(*NODE, "", node.name), source, label_changes(node.live, patch)
            )
            # Half of a relabelling could leave the node in neither pool, so all of it waits.
            if held and None in patch.values():
                node.change.result, node.change.reason = "skipped", held
                node.relabelling = replace(node.relabelling, wanted={}, may_remove=False)
