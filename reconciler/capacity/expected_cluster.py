"""Builds a snapshot of the cluster after a sync, in which the revision's new pods have nodes too."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import replace

from reconciler.capacity.expected_placement import ExpectedPlacement
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload
from reconciler.cluster.pod_index import PodIndex
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.pod_selectors import HOSTNAME
from reconciler.scheduling.predicates import matches_node_affinity


def expected_cluster(
    projected: ProjectedCluster, snapshot: Cluster, closed: Container[str], *, offline: bool
) -> Cluster:
    """Return `snapshot` with the pods that run after the sync.

    A pod that does not exist yet has no name. It goes to none of the nodes in `closed`, and may stay Pending.
    """
    # Offline, the best case is assumed, so that an unlucky guess does not look like a plan that stops.
    placement = ExpectedPlacement(projected.all_nodes, always_packs=offline)
    placement.closed = closed
    workloads = {workload.key: workload for workload in projected.workloads}
    for workload in projected.workloads:
        for pod in _new_node_bound_pods(workload, projected):
            placement.add(pod)
    new_pods: dict[PodRequirements, list[Pod]] = defaultdict(list)
    demands: dict[PodRequirements, Demand] = {}
    for demand in projected.demands:
        sample = demand.requirements.pod
        # It is unknown whether any other pod without chips comes to a node of a plan.
        is_located = sample.uses_npus or not sample.node_selector.keys().isdisjoint(
            (well_known.POOL_LABEL, HOSTNAME)
        )
        if sample.created or not is_located:
            continue
        workload = workloads[demand.key]
        sample = _as_running(sample, workload, projected, offline=offline)
        if workload.node_name:
            pinned = replace(sample, node_selector={HOSTNAME: workload.node_name})
            demand = demand._replace(requirements=projected.requirements_of(pinned, demand.key))
        demands.setdefault(demand.requirements, demand)
        new_pods[demand.requirements] += (
            replace(sample, uid=f"{sample.uid} {index}") for index in range(demand.pods)
        )
    pending: list[Pod] = []
    for requirements in sorted(demands, key=_hardest_first):
        placed = placement.place(demands[requirements], new_pods[requirements])
        pending += new_pods[requirements][len(placed) :]
    pending += (
        pod
        for key, pods in projected.pods.items()
        for pod in pods
        if not (pod.node or (key in workloads and workloads[key].is_counted))
    )
    return replace(snapshot, pods=PodIndex().with_changes((), [*placement.pods, *pending]))


def _hardest_first(requirements: PodRequirements) -> tuple[bool, bool, int]:
    pod = requirements.pod
    is_pinned = bool(requirements.node_terms) or HOSTNAME in pod.node_selector
    return bool(pod.affinity_terms), not is_pinned, -requirements.chips


def _as_running(
    sample: Pod, workload: ProjectedWorkload, projected: ProjectedCluster, *, offline: bool
) -> Pod:
    """Return a sample pod without what is unknown only because the pod does not exist yet."""
    live = projected.cluster.workload_named(workload.key)
    joins_live_pods = live and projected.scheduled_pods(workload.key)
    if sample.owner and live and joins_live_pods and not projected.reschedules_all_pods(workload):
        sample = replace(sample, owner=sample.owner._replace(uid=live.uid))
    return replace(
        sample,
        name="" if sample.owner else sample.name,
        claims=tuple(name for name in sample.claims if (sample.namespace, name) in projected.limits.volumes),
        constraints=() if offline else sample.constraints,
    )


def _new_node_bound_pods(workload: ProjectedWorkload, projected: ProjectedCluster) -> Iterator[Pod]:
    """Yield the NPU pods of a DaemonSet that has no pods yet."""
    declared = workload.declared
    if not (declared and declared.description.is_node_bound) or workload.key in projected.pods:
        return
    for pod in (pod for pod, _ in workload.template_pods if pod.uses_npus):
        for node in projected.nodes.values():
            has_resource = node.node.capacity.get(pod.npu_resources[0])
            if has_resource and matches_node_affinity(
                node.name, node.node.labels, pod.node_selector, pod.affinity
            ):
                yield replace(pod, name="", uid=f"{pod.uid} {node.name}", node=node.name, ready=True)
