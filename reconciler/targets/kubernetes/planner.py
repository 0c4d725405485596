"""The one planner behind `plan`, `sync` and `run`. It writes nothing."""

from collections.abc import Callable
from dataclasses import replace

from reconciler.core import sync_annotations
from reconciler.core.changes import Change
from reconciler.core.concurrency import for_each
from reconciler.core.errors import Failure
from reconciler.core.findings import Location, error, warning
from reconciler.core.objects import NODE, SECRET, Key
from reconciler.core.resources import Resource
from reconciler.core.wording import count
from reconciler.desired.model import Desired
from reconciler.desired.rules.checker import duplicates
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.state.inventory import Inventory
from reconciler.targets.declarations import declaration_changes
from reconciler.targets.kubernetes import hooks
from reconciler.targets.kubernetes.diff import prune_guards
from reconciler.targets.kubernetes.diff.between_revisions import UNUSED_BASE
from reconciler.targets.kubernetes.diff.digests import Digester, creation_only_digest, tree_digest
from reconciler.targets.kubernetes.diff.node_labels import Relabelling, label_changes
from reconciler.targets.kubernetes.kind_change import plan_successions
from reconciler.targets.kubernetes.live_objects import LiveObjects
from reconciler.targets.kubernetes.plan import NodeStep, Plan
from reconciler.targets.kubernetes.prune_planner import plan_removals, spare_what_is_in_use
from reconciler.targets.kubernetes.sibling_applications import Renderer, Siblings
from reconciler.targets.kubernetes.step import Step
from reconciler.targets.kubernetes.step_cache import Steps
from reconciler.targets.overrides import Overrides
from reconciler.targets.source_check import check_source


class Planner:
    """For one name. Given `changed`, it keeps watching what it has read, and calls that on drift."""

    def __init__(
        self, client: Client, name: str, renderer: Renderer, changed: Callable[[], None] | None = None
    ) -> None:
        self._client = client
        self._renderer = renderer
        self._live = LiveObjects(client, name, changed)
        self._slot = store.inventory_document(name)
        self._steps = Steps()

    async def close(self) -> None:
        await self._live.close()

    async def plan(self, desired: Desired, overrides: Overrides, *, preview: bool = False) -> Plan:
        """It voids the plan before it."""
        client, live = self._client, self._live
        inventory = await self._slot.read(client)
        has_secrets = ("v1", SECRET[1]) in desired.by_kind
        digester = Digester(await store.read_digest_key(client) if has_secrets else None)
        stored = {entry.key: entry for entry in inventory.entries} if inventory else {}
        plan = Plan(
            desired, overrides, self._slot, stored, digester, Siblings(client, desired, self._renderer)
        )
        if inventory:
            _check_inventory(plan, inventory, preview)

        discovery = Discovery(client)
        brakes = prune_guards.PruneLimits(
            desired.revision.uncommitted and not overrides.prune_uncommitted, overrides.allow_mass_prune
        )
        plan.hold = brakes.blocked_reason(0, 0)
        steps = await self._steps.of(desired, digester, discovery, live)
        declared = {step.key for step in steps}
        if len(declared) < len(steps):  # which scopes can reveal
            plan.notes += duplicates(step.manifest for step in steps)
        others = [step for step in steps if step.role != "object"]
        plan.steps = [step for step in steps if step.role == "object"] if others else steps
        await _plan_objects(plan, client, live, self._steps.resources if stored else set())
        gone = set(stored).difference(declared)
        plan.unlisted = gone | {step.key for step in others}
        if gone:
            await plan_removals(plan, client, discovery, [stored[key] for key in gone], brakes)
        await plan_successions(plan, client, discovery)
        await spare_what_is_in_use(plan, client, steps)
        await _plan_hooks(plan, client, [step for step in others if step.role == "hook"])
        if desired.pools or (inventory and inventory.node_labels):
            await _plan_nodes(plan, live, brakes)
        plan.declarations = declaration_changes(
            desired, inventory.declarations if inventory else {}, plan.hold
        )
        return plan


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


async def _plan_objects(plan: Plan, client: Client, live: LiveObjects, resources: set[Resource]) -> None:
    stored, digester = plan.stored, plan.digester
    await live.cover(resources)
    copies = {} if plan.overrides.full else live.copies()
    for step in plan.steps:
        entry = stored.get(step.key)
        seen = copies[step.resource].get(step.key[2:]) if entry and step.resource in copies else None
        if seen and seen is step.live and entry is step.entry:
            continue
        step.live = step.uid = step.entry = None
        if entry and seen and digester.in_sync(step.manifest, seen, entry):
            step.live, step.uid, step.entry = seen, seen.uid, entry
            continue
        plan.due.append(step)
        if entry and step.resource:
            step.drift = digester.is_unchanged(step.manifest, entry)
            step.creation_fields_unchanged = entry.inert == creation_only_digest(step.manifest)
    await plan.dry_run(client).examine(plan.due)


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
                sync_annotations.PHASES.index(step.change.hook) if step.change and step.change.hook else 0
            ),
        )
        await for_each(
            plan.hooks, lambda hook: hooks.check(client, hook, plan.desired.name, adopt=plan.overrides.adopt)
        )


async def _plan_nodes(plan: Plan, live: LiveObjects, brakes: prune_guards.PruneLimits) -> None:
    desired = plan.desired
    nodes = await live.node_labels()
    ours = plan.slot.value.node_labels if plan.slot.value else {}
    pool_of = {name: pool for pool in desired.pools.values() for name in pool.spec.node_names}
    other_targets_pools = {name for state in desired.targets.values() for name in state.pools}
    for pool in (pool for name, pool in desired.pools.items() if name not in other_targets_pools):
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
    held = brakes.blocked_reason(leaving, plan.slot.value.nodes_before if plan.slot.value else 0)
    for node in plan.nodes:
        source = desired.declared_in[pool_of[node.name].key].source if node.name in pool_of else None
        if (rival := node.relabelling.conflicting_pool(node.live)) and not plan.overrides.adopt:
            message = f"node {node.name} was put in pool {rival} by somebody else; take it with --adopt"
            plan.notes.append(error("other-owner", message, source))
        if patch := node.relabelling.patch(node.live):
            node.change = Change(
                "update", "v1", Key(*NODE, "", node.name), source, label_changes(node.live, patch)
            )
            # Half of a relabelling could leave the node in neither pool, so all of it waits.
            if held and None in patch.values():
                node.change = node.change.skipped(held)
                node.relabelling = replace(node.relabelling, wanted={}, may_remove=False)
