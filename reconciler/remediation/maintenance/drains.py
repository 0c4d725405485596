"""Finds what still has to leave a node, and whether the other nodes have room for it."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.remediation.causes import AffectedPod, MoveCause, is_drained_without_chips
from reconciler.remediation.evictability import Evictable, NotEvictable, evictability_of
from reconciler.remediation.eviction_groups import EvictionGroup, form_groups
from reconciler.scheduling.replacements import ReplacementPlacement
from reconciler.state.ledger import Ledger, Move

_CAUSE = MoveCause("maintenance", (), "maintenance", "")


def remaining_pods(cluster: Cluster, node: str) -> list[Pod]:
    """Return the pods that a drain waits for: anyone's NPU pods, and the other pods that are moved."""
    pods = (
        pod
        for pod in cluster.pods_on(node)
        if pod.uses_npus
        or (is_drained_without_chips(cluster, pod) and isinstance(evictability_of(cluster, pod), Evictable))
    )
    return sorted(pods, key=lambda pod: (pod.namespace, pod.name))


def why_not_movable(cluster: Cluster, pod: Pod) -> str:
    """Return why the reconciler does not move a pod off a drained node, or "" if it does."""
    if well_known.NODE_JOB_LABEL in pod.labels:
        return "the pod runs a maintenance step or a burn-in test"
    evictability = evictability_of(cluster, pod)
    if evictability is None:
        return "no application or FaultPolicy covers the pod"
    return evictability.reason if isinstance(evictability, NotEvictable) else ""


def describe_remaining(cluster: Cluster, ledger: Ledger, pods: list[Pod]) -> str:
    """Say which pods a drain waits for. A pod that the reconciler cannot move is named first."""
    pod = next((pod for pod in pods if not pod.terminating and why_not_movable(cluster, pod)), pods[0])
    others = f" and {len(pods) - 1} more" if len(pods) > 1 else ""
    waiting = f"waiting for Pod {pod.namespace}/{pod.name}{others} to leave the node"
    if reason := "" if pod.terminating else why_not_movable(cluster, pod):
        return f"{waiting}; {pod.name} has to finish, or be moved by its owner, because {reason}"
    move = next((move for move in ledger.open_moves if move.uid == pod.uid), None)
    return f"{waiting}: {move.reason}" if move and move.state in ("waiting", "blocked") else waiting


def eviction_groups(cluster: Cluster, nodes: Iterable[str]) -> list[EvictionGroup]:
    """Return the groups of pods that the reconciler would move to drain these nodes."""
    affected = (
        AffectedPod(pod, _CAUSE, evictability)
        for node in nodes
        for pod in remaining_pods(cluster, node)
        if not pod.terminating
        and not why_not_movable(cluster, pod)
        and (evictability := evictability_of(cluster, pod))
    )
    return [group for group in form_groups(cluster, affected) if isinstance(group, EvictionGroup)]


def pods_to_move(cluster: Cluster, nodes: Iterable[str]) -> int:
    """Count the pods that the reconciler still has to move off these nodes."""
    pods = (pod for node in nodes for pod in remaining_pods(cluster, node))
    return sum(not (pod.terminating or why_not_movable(cluster, pod)) for pod in pods)


def _started_moves(ledger: Ledger) -> list[Move]:
    """Return the open moves whose replacement exists, or is about to be created."""
    return [
        move
        for move in ledger.open_moves
        if move.is_replacing or move.issued_at is not None or move.state == "planned"
    ]


def unscheduled_move(cluster: Cluster, ledger: Ledger) -> Move | None:
    """Return a move whose replacement pod still needs a node, and might need the next node of a plan."""
    started = [
        move
        for move in _started_moves(ledger)
        if not (move.stalled or (move.surge and move.surge.is_overdue))
    ]
    leaving = {move.uid for move in started}
    for move in started:
        workload = cluster.workloads.get(move.workload_uid)
        pods = cluster.replicas_of(move.namespace, move.workload_uid)
        staying = [pod for pod in pods if pod.node and not pod.terminating and pod.uid not in leaving]
        if workload and len(staying) < workload.replicas:
            return move
    return None


def why_no_room(
    cluster: Cluster, healths: HealthByNode, ledger: Ledger, batch: Collection[str], closed: Collection[str]
) -> str:
    """Return why the other nodes may not hold the pods that leave the nodes in `batch`, or "" if they do.

    `closed` has the other nodes that take no new pods. A pod whose move has started needs no more room.
    """
    started = {move.uid for move in _started_moves(ledger)}
    groups = [group for group in eviction_groups(cluster, batch) if group.affected[0].pod.uid not in started]
    if not groups:
        return ""
    taint = {"key": well_known.MAINTENANCE_TAINT, "effect": "NoSchedule"}
    tainted = {
        name: replace(node, taints=(*node.taints, taint))
        for name, node in cluster.nodes.items()
        if name in batch
    }
    placement = ReplacementPlacement(
        replace(cluster, nodes={**cluster.nodes, **tainted}),
        healths,
        tainted_nodes={*closed, *batch},
        isolated_chips=ledger.isolated_chips,
    )
    placement.add_competitors(pod for pod in cluster.pods_on("") if not pod.terminating)
    for group in groups:
        leaving = {affected.pod.uid for affected in group.affected}
        verdict = placement.try_move([pod for pod, _ in group.members], on_bad_chips=leaving)
        if verdict.answer != "yes":
            pod = group.affected[0].pod
            return f"Pod {pod.namespace}/{pod.name} could not leave {pod.node}: {verdict.reason}"
    return ""
