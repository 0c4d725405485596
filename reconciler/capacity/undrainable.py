"""Finds the nodes that a MaintenancePlan could never drain, from the repository alone.

Only workloads that never finish can cause that. The finding is an error if nothing outside the repository
can change the result, and otherwise a warning.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from reconciler.capacity.blocked_moves import budget_forecasts
from reconciler.capacity.drain_obstacles import may_finish, why_pod_stays
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload
from reconciler.cluster.pods import Pod
from reconciler.core import well_known
from reconciler.core.findings import Finding, error, warning
from reconciler.core.objects import annotations_of
from reconciler.core.waivers import waived_rules
from reconciler.core.wording import count, short_list
from reconciler.desired.maintenance_plans import DeclaredPlan
from reconciler.remediation.evictability import Evictable, evictability_of
from reconciler.remediation.maintenance.drains import why_not_movable
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.pod_selectors import HOSTNAME, PodSelectors
from reconciler.scheduling.topology import Surroundings

RULE = "undrainable"
_UNLESS_OTHER_NODES = "unless the cluster has other nodes for them"


class _Nodes(NamedTuple):
    """The declared nodes that accept a pod."""

    names: frozenset[str]
    is_complete: bool  # no undeclared node accepts it


class _Service(NamedTuple):
    """The pods of one template of a workload that never finishes."""

    workload: ProjectedWorkload
    pod: Pod
    demand: Demand  # without the constraints between pods
    nodes: _Nodes
    is_one_per_node: bool
    has_fixed_size: bool

    @property
    def is_certain(self) -> bool:
        """Whether the repository says all there is to know about how many pods there are, and where."""
        return self.nodes.is_complete and self.has_fixed_size and not self.pod.constraints

    def __str__(self) -> str:
        assert self.workload.manifest
        return f"{self.workload.key} ({self.workload.manifest.source})"


class _Problem(NamedTuple):
    cause: str  # problems with the same cause are reported together
    nodes: Sequence[str]
    reason: str
    is_certain: bool = False


def find_undrainable_nodes(projected: ProjectedCluster, plans: Sequence[DeclaredPlan]) -> Iterator[Finding]:
    """Yield a finding for each plan and each cause. `projected` is the offline cluster of their revision."""
    checker = _Checker(projected)
    for declared in plans:
        by_cause = defaultdict(list)
        for problem in checker.problems(declared.nodes):
            by_cause[problem.cause, problem.is_certain].append(problem)
        for first, *others in by_cause.values():
            verb = "could never" if first.is_certain else "might never"
            message = f"{declared.plan.key} {verb} drain {short_list(first.nodes)}: {first.reason}"
            if first.is_certain:
                message += "; or remove the plan, if it has finished"
            if others:
                message += f" ({count(len(others), 'more case')} of this)"
            report = error if first.is_certain else warning
            yield report(RULE, message, declared.location_of(first.nodes[0]))


class _Checker:
    """Compares a revision's workloads with its nodes, as they are once every hold and drain has ended."""

    def __init__(self, projected: ProjectedCluster) -> None:
        self._projected = projected
        nodes = {name: replace(node, taints=()) for name, node in projected.cluster.nodes.items()}
        self._cluster = replace(projected.with_declared_workloads, nodes=nodes, limits=projected.limits)
        self._nodes = {
            name: NodeCapacity.of(self._cluster, name, projected.healths[name], ()) for name in nodes
        }
        self._forecasts = budget_forecasts(projected, self._cluster)
        self._selectors = PodSelectors()
        self._nodes_for = cache(self._find_nodes)  # cached for this instance only
        self._services = [service for workload in projected.workloads for service in self._of(workload)]

    def problems(self, plan_nodes: Sequence[str]) -> Iterator[_Problem]:
        on_plan = cache(lambda accepting: [node for node in plan_nodes if node in accepting.names])
        movable = []
        for service in self._services:
            nodes = on_plan(service.nodes)
            problem = self._problem_of(service, nodes) if nodes else None
            if problem:
                yield problem
            if service.pod.uses_npus and not (problem and problem.cause in ("pinned", "node-bound")):
                movable.append(service)
        yield from self._full_pools(movable, plan_nodes)

    def _of(self, workload: ProjectedWorkload) -> Iterator[_Service]:
        manifest = workload.manifest
        if not manifest or may_finish(workload.key) or RULE in waived_rules(annotations_of(manifest.body)):
            return
        for pod, number in workload.sample_pods or workload.template_pods:
            if workload.node_name:
                pod = replace(pod, node_selector={HOSTNAME: workload.node_name}, constraints=())
            if number and (pod.uses_npus or isinstance(evictability_of(self._cluster, pod), Evictable)):
                full = self._projected.requirements_of(pod, workload.key)
                affinity = {key: value for key, value in pod.affinity.items() if key == "nodeAffinity"}
                alone = replace(pod, affinity=affinity, spread_constraints=())
                requirements = PodRequirements.of(
                    alone, self._selectors, is_gang=full.grouping.several, node_terms=full.node_terms
                )
                yield _Service(
                    workload,
                    pod,
                    Demand(requirements, number, workload.key),
                    self._nodes_for(requirements),
                    full.is_one_per_node,
                    has_fixed_size="/spec/replicas" not in manifest.ignored,
                )

    def _find_nodes(self, requirements: PodRequirements) -> _Nodes:
        accepting = [
            node
            for node in self._nodes.values()
            if not node.rejection_reason(requirements) and node.room_for(requirements, guaranteed=False)
        ]
        if not accepting:
            return _Nodes(frozenset(), is_complete=False)
        example = accepting[0]
        labels = {**example.node.labels, HOSTNAME: "", well_known.POOL_LABEL: ""}
        undeclared = replace(example, node=replace(example.node, name="", labels=labels))
        return _Nodes(
            frozenset(node.name for node in accepting), bool(undeclared.rejection_reason(requirements))
        )

    def _problem_of(self, service: _Service, nodes: Sequence[str]) -> _Problem | None:
        """Return why one workload keeps some of `nodes` from being drained, whatever else runs."""
        pod, declared = service.pod, service.workload.declared
        assert declared
        if declared.description.is_node_bound:
            reason = (
                f"{service} uses chips on each node, and a DaemonSet's pod cannot be moved; "
                "remove the DaemonSet for the time of the plan"
            )
            return _Problem("node-bound", nodes, reason, is_certain=not pod.constraints)
        places = len(service.nodes.names)
        is_pinned = places == 1 or (service.is_one_per_node and service.demand.pods >= places)
        if is_pinned and (pod.uses_npus or service.nodes.is_complete):
            return _Problem("pinned", nodes, _why_pinned(service), service.is_certain)
        evictable = evictability_of(self._cluster, pod)
        if not isinstance(evictable, Evictable):
            reason = f"{service} never finishes, and is not moved: {why_not_movable(self._cluster, pod)}"
            return _Problem("not evictable", nodes, reason)
        is_on_these_nodes = pod.uses_npus or service.nodes.is_complete
        if is_on_these_nodes and (reason := why_pod_stays(pod, evictable, self._forecasts(pod.namespace))):
            return _Problem("blocked", nodes, f"a pod of {service} cannot be moved: {reason}")
        return None

    def _full_pools(self, services: Sequence[_Service], plan_nodes: Sequence[str]) -> Iterator[_Problem]:
        """Yield the nodes without which the workloads do not fit. Nodes that are alike are checked once."""
        kinds = list(dict.fromkeys(service.nodes.names for service in services))
        alike = defaultdict(list)
        for name in filter(self._nodes.__contains__, plan_nodes):
            alike[self._nodes[name].pool, tuple(name in kind for kind in kinds)].append(name)
        certain = [service for service in services if service.is_certain]
        for nodes in alike.values():
            # If the pods do not even fit on all the nodes, it is unknown which of them run.
            if (crowded := self._crowded(certain, nodes[0], without=nodes[0])) and not self._crowded(
                certain, nodes[0]
            ):
                yield _Problem("full", nodes, _why_full(crowded), is_certain=True)
            elif crowded := self._crowded(services, nodes[0], without=nodes[0]):
                yield _Problem("full", nodes, _why_full(crowded))

    def _crowded(self, services: Sequence[_Service], node: str, without: str = "") -> list[_Service]:
        """Return the workloads that may run on `node`, and that cannot all fit on the nodes but `without`."""
        nodes = (other for name, other in self._nodes.items() if name != without)
        placement = Placement(nodes, [service.demand for service in services], Surroundings())
        return [
            service
            for service in services
            if node in service.nodes.names and placement.is_overbooked(service.demand.requirements)
        ]


def _why_pinned(service: _Service) -> str:
    if len(service.nodes.names) > 1:
        reason, fix = "anti-affinity keeps its pods off the other nodes", "add a node, or lower its replicas"
    elif service.demand.requirements.node_terms:
        reason, fix = "its volume is only on that node", "use a volume that other nodes can mount"
    else:
        reason, fix = "no other node accepts its pods", "add a node that does"
    if not service.nodes.is_complete:
        reason += f", {_UNLESS_OTHER_NODES}"
    return f"{service} needs the node, because {reason}; {fix}, or scale it to 0 for the time of the plan"


def _why_full(services: Sequence[_Service]) -> str:
    names = short_list(list(dict.fromkeys(str(service.workload.key) for service in services)))
    is_complete = all(service.nodes.is_complete for service in services)
    unless = "" if is_complete else f", {_UNLESS_OTHER_NODES}"
    return (
        f"without one of these nodes, the chips are too few for the pods of {names}{unless}; "
        "add a node, or lower the replicas for the time of the plan"
    )
