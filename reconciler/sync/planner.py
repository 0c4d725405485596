"""The one planner behind `plan`, `sync` and `run`. It writes nothing."""

from dataclasses import replace

from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.concurrency import for_each
from reconciler.kube.discovery import Discovery
from reconciler.plan import ignore, prune
from reconciler.plan.declarations import declaration_changes
from reconciler.plan.digests import Digester, inert_digest, tree_digest
from reconciler.plan.nodes import Relabelling, label_changes
from reconciler.plan.ownership import marked
from reconciler.plan.revisions import UNUSED_BASE
from reconciler.rules.checks import duplicates
from reconciler.spec import conventions, seeds
from reconciler.spec.documents import Desired
from reconciler.spec.findings import Failure, Location, count, error, warning
from reconciler.spec.inventory import Entry, Inventory
from reconciler.spec.objects import AUTOSCALER, NODE, SECRET, Key, dig, scale_target
from reconciler.spec.outcome import Change
from reconciler.spec.overrides import Overrides
from reconciler.sync import hooks
from reconciler.sync.live import LiveObjects
from reconciler.sync.plan import NodeStep, Plan
from reconciler.sync.removals import plan_removals, spare_what_is_in_use
from reconciler.sync.siblings import Renderer, Siblings
from reconciler.sync.step import Step
from reconciler.sync.successions import plan_successions


async def make_plan(
    client: Client,
    live: LiveObjects,
    desired: Desired,
    overrides: Overrides,
    renderer: Renderer,
    *,
    preview: bool = False,
) -> Plan:
    slot = store.inventory_slot(desired.name)
    inventory = await slot.read(client)
    has_secrets = any(manifest.key.group_kind == SECRET for manifest in desired.manifests)
    digester = Digester(await store.read_digest_key(client) if has_secrets else None)
    plan = Plan(desired, overrides, slot, digester, Siblings(client, desired, renderer))
    if inventory:
        _check_inventory(plan, inventory, preview)

    discovery = Discovery(client)
    stored = {entry.key: entry for entry in inventory.entries} if inventory else {}
    brakes = prune.Brakes(
        desired.revision.uncommitted and not overrides.prune_uncommitted, overrides.allow_mass_prune
    )
    plan.hold = brakes.hold(0, 0)
    steps = await _steps(plan, discovery, live)
    plan.notes += duplicates(step.manifest for step in steps)  # which scopes can reveal
    wanted = [step for step in steps if not conventions.frozen_by(step.manifest.body)]
    plan.steps = [step for step in wanted if not conventions.is_hook(step.manifest.body)]
    await _plan_objects(plan, client, live, stored)
    gone = stored.keys() - {step.key for step in steps}
    await plan_removals(plan, client, discovery, [stored[key] for key in gone], brakes)
    await plan_successions(plan, client, discovery)
    await spare_what_is_in_use(plan, client, steps)
    await _plan_hooks(plan, client, [step for step in wanted if conventions.is_hook(step.manifest.body)])
    if desired.pools or (inventory and inventory.node_labels):
        await _plan_nodes(plan, live, brakes)
    plan.declarations = declaration_changes(desired, inventory.declarations if inventory else {}, plan.hold)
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
    for file in (
        each for each in inventory.bases if plan.desired.revision.units.get(each) and not plan.overrides.adopt
    ):
        plan.notes.append(error("build", UNUSED_BASE, Location(file)))
    if inventory.entries and not plan.desired.manifests and not plan.overrides.allow_empty:
        held = count(len(inventory.entries), "object")
        raise Failure(
            "empty",
            f"no objects are declared, and {held} would be pruned; give --allow-empty if that is meant",
        )


async def _steps(plan: Plan, discovery: Discovery, live: LiveObjects) -> list[Step]:
    manifests, steps = plan.desired.manifests, []
    declared = {manifest.key for manifest in manifests}
    autoscaled = {scale_target(each.body) for each in manifests if each.key.group_kind == AUTOSCALER}
    if any(each.key.group == "apps" or dig(each.body, "spec", "replicas") is not None for each in manifests):
        autoscaled |= await live.autoscaled()
    await for_each({manifest.api_version for manifest in manifests}, discovery.kinds)
    for manifest in manifests:
        resource = await discovery.resource(manifest.api_version, manifest.key.kind)
        if resource and not resource.namespaced:
            manifest = manifest.with_metadata(namespace=None)
        if ignored := ignore.pointers_for(
            manifest, plan.desired.revision.config, autoscaled=manifest.key in autoscaled
        ):
            manifest = replace(manifest, ignored=ignored)
        seed = manifest.body.get("data") if seeds.job_of(manifest.key, declared) is not None else None
        if seed is not None:  # never applied, so never ours to revert
            manifest = replace(
                manifest, body={key: value for key, value in manifest.body.items() if key != "data"}
            )
        steps.append(Step(marked(manifest, plan.desired.name), resource, seed))
    return sorted(steps, key=lambda step: (step.place, step.key))


async def _plan_objects(plan: Plan, client: Client, live: LiveObjects, stored: dict[Key, Entry]) -> None:
    tracked = [(step, step.resource) for step in plan.steps if step.resource and step.key in stored]
    await live.cover({resource for _, resource in tracked})
    for step, resource in tracked:
        seen = None if plan.overrides.full else live.get(resource, step.key)
        if seen and plan.digester.in_sync(step.manifest, seen, stored[step.key]):
            step.live, step.uid = seen, seen.uid
        else:
            step.drift = plan.digester.is_unchanged(step.manifest, stored[step.key])
            step.as_made = stored[step.key].inert == inert_digest(step.manifest)
    await plan.dry_run(client).examine([step for step in plan.steps if not step.live])


async def _plan_hooks(plan: Plan, client: Client, declared: list[Step]) -> None:
    """They run when git has changed something, and again until such a sync has ended well."""
    revision, owed = plan.desired.revision, plan.slot.value.hook_run if plan.slot.value else ""
    if declared and (plan.follows_git or owed):
        commit = (
            revision.commit[:7]
            if revision.commit and not revision.uncommitted
            else tree_digest(step.manifest for step in (*plan.steps, *declared))
        )
        plan.hook_run = owed if owed.startswith(commit) else f"{commit}-{int(plan.began_at * 10):x}"
        steps = (each for step in declared for each in hooks.hook_steps(step, plan.hook_run))
        plan.hooks = sorted(
            steps,
            key=lambda step: (
                conventions.PHASES.index(step.change.hook) if step.change and step.change.hook else 0
            ),
        )
        await for_each(
            plan.hooks, lambda hook: hooks.check(client, hook, plan.desired.name, adopt=plan.overrides.adopt)
        )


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
