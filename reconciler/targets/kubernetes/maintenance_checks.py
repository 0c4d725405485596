"""Checks MaintenancePlans and burn-in tests against the cluster, for the mistakes that only it can show.

A finding is an error only in the commit that adds or changes the plan or the policy. Later, the cause is in
the cluster, and must not block other commits. `plan` then still shows it as a warning.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import permutations

from reconciler.api.pool_members import LabelsByNode, pools_by_node
from reconciler.core import resources
from reconciler.core.changes import Change
from reconciler.core.concurrency import in_thread
from reconciler.core.findings import Finding, error
from reconciler.core.objects import NAMESPACE, Key, annotations_of
from reconciler.core.waivers import waived_rules
from reconciler.core.wording import close_match, short_list
from reconciler.desired.maintenance_plans import DeclaredPlan, declared_plans
from reconciler.desired.model import Desired
from reconciler.desired.node_job_manifests import DeclaredNodeJob, declared_node_jobs
from reconciler.desired.rules.checks import missing_namespace, overlapping_plans, unknown_node
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.targets.kubernetes.capacity_review_offline import check_plans
from reconciler.targets.kubernetes.diff import rejections
from reconciler.targets.kubernetes.live_objects import LiveObjects

_DRY_RUN_NAME = "npu-reconciler-check"


async def check_planned_work(
    client: Client, live: LiveObjects, desired: Desired, changes: Sequence[Change], *, preview: bool
) -> list[Finding]:
    """Return the findings about a revision's planned work. `changes` has those of its pools and policies."""
    changed = {change.key for change in changes}
    if not (changed or preview):
        return []
    plans = declared_plans(desired)
    for declared in plans:
        if any(key.kind == "NodePool" and key.name in declared.plan.spec.pools for key in changed):
            changed.add(declared.plan.key)
    found: list[tuple[Key, Finding]] = []
    checked = {declared.plan.key for declared in plans if preview or declared.plan.key in changed}
    if checked:
        nodes = await live.node_labels()
        every_plan = declared_plans(desired, pools_by_node(desired.pools.values(), nodes))
        plans = [declared for declared in every_plan if declared.plan.key in checked]
        found += _unknown_nodes(plans, nodes.keys())
        found += ((key, finding) for key, finding in _own_overlaps(every_plan) if key in checked)
        found += await _overlaps(client, desired.name, plans, nodes)
    for job in declared_node_jobs(desired):
        if (preview or job.owner in changed) and (finding := await _check_job(client, desired, job)):
            found.append((job.owner, finding))
    findings = (finding if key in changed else replace(finding, severity="warning") for key, finding in found)
    undrainable = await in_thread(lambda: check_plans(desired, changes)) if checked else []
    return [*dict.fromkeys(findings), *undrainable]


def _unknown_nodes(plans: Sequence[DeclaredPlan], nodes: Collection[str]) -> Iterator[tuple[Key, Finding]]:
    """Find the nodes that the cluster lacks. A node of a NodePool may join later, and has its own warning."""
    rule = unknown_node.RULE.id
    for declared in plans:
        known = {*nodes, *(node for pool in declared.desired.pools.values() for node in pool.spec.node_names)}
        unknown = [node for node in declared.nodes if node not in known]
        if unknown and not declared.waives(rule):
            intended = close_match(unknown[0], known.difference(declared.nodes))
            fix = f"did you mean {intended}?" if intended else "check the name with `kubectl get nodes`"
            message = (
                f"{declared.plan.key} names {short_list(unknown)}, which the cluster does not have; {fix}"
            )
            yield declared.plan.key, error(rule, message, declared.location_of(unknown[0]))


def _own_overlaps(plans: Sequence[DeclaredPlan]) -> Iterator[tuple[Key, Finding]]:
    """Find the plans of one revision that share a node through a selector, which no rule can see."""
    rule = overlapping_plans.RULE.id
    for declared, other in permutations((plan for plan in plans if not plan.waives(rule)), 2):
        if overlap := declared.overlap_in_revision(other):
            yield declared.plan.key, error(rule, *overlap)


async def _overlaps(
    client: Client, application: str, plans: Sequence[DeclaredPlan], live_nodes: LabelsByNode
) -> list[tuple[Key, Finding]]:
    rule, found = overlapping_plans.RULE.id, []
    for name in await store.inventory_names(client):
        inventory = await store.inventory_document(name).read(client) if name != application else None
        if inventory is None:
            continue
        pools = {pool.metadata.name: pool for pool in inventory.pools}
        members = pools_by_node(inventory.pools, live_nodes)
        for other in inventory.maintenance_plans:
            if rule in waived_rules(other.metadata.annotations):
                continue
            title, nodes = f"{other.key} of application {name}", set(other.spec.node_names(pools, members))
            for declared in plans:
                if not declared.waives(rule) and (overlap := declared.overlap_with(title, nodes)):
                    found.append((declared.plan.key, error(rule, *overlap)))
    return found


async def _check_job(client: Client, desired: Desired, job: DeclaredNodeJob) -> Finding | None:
    """Ask the API server whether it would create the Job of a step or of a burn-in test."""
    namespace = job.manifest.key.namespace
    is_declared = any(
        manifest.key.name == namespace for manifest in desired.by_kind.get(("v1", NAMESPACE[1]), ())
    )
    try:
        exists = await client.get(resources.NAMESPACES, "", namespace) is not None
        if not (exists or is_declared):
            rule = missing_namespace.RULE.id
            if rule in {*desired.revision.config.allow, *waived_rules(annotations_of(job.manifest.body))}:
                return None
            message = (
                f"the Jobs of {job.owner} run in the Namespace {namespace}, which the cluster does not have; "
                "declare the Namespace, or set `namespace` to one that exists"
            )
            return error(rule, message, job.namespace_source)
        template = job.manifest.body["spec"]["template"]
        body = job.manifest.body | {
            "metadata": {"name": _DRY_RUN_NAME, "namespace": namespace if exists else "default"},
            "spec": {"template": template | {"spec": template["spec"] | {"restartPolicy": "Never"}}},
        }
        await client.apply(resources.JOBS, body, _DRY_RUN_NAME, dry_run=True)
    except ApiError as api_error:
        # A denial, a quota or a webhook says nothing about the template. The node's progress will show it.
        if api_error.is_invalid_content:
            text = api_error.finding.message
            message = f"the server would refuse the Job of {job.title}: {text}; correct the template"
            return error("rejected", message, rejections.locate(job.manifest, api_error.fields, text))
    return None
