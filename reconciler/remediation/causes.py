"""Finds the pods that have to be moved off their chips or their node, and the cause of each move."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import chip_id
from reconciler.ascend.fault_levels import PRE_SEPARATE
from reconciler.cluster.effective_policy import EffectivePolicy
from reconciler.cluster.health_sources.device_plugin import DEVICE_PLUGIN
from reconciler.cluster.health_sources.hami import UNLISTED_CHIP
from reconciler.cluster.node_health import HealthByNode, NodeHealth
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.remediation.evictability import Evictable, NotEvictable, application_of, evictability_of
from reconciler.state.ledger import CauseKind, Fault, Isolation, is_voluntary
from reconciler.workloads.registry import is_node_bound

# Faults with these effects keep new pods off a chip, and leave its current pod running.
_REASONS_NOT_TO_EVICT = {
    "pre-separated": f"the fault has the level {PRE_SEPARATE}, which lets the running pod finish its work",
    "resetting": "the chip has no fault of its own, and is only being reset together with other chips",
}
_CHIP_NOT_LISTED = (
    "HAMi no longer lists its chip, which may be lost, or only filtered out by the plugin's configuration; "
    "if the pod has stopped working, delete it"
)
_NUMBERS_UNKNOWN = (
    f"its chips are unknown, because the node's annotation {vendor.CHIP_INVENTORY} has lost their logical "
    "numbers; restart the Device Plugin on that node"
)
_CHIPS_UNKNOWN = (
    "its annotations name none of the node's chips, so it is unknown whether it uses the faulty chip; "
    "if it does, delete the pod"
)


@dataclass(frozen=True)
class MoveCause:
    """Why a pod should leave its chips or its node."""

    kind: CauseKind
    chips: tuple[str, ...]  # empty if the cause affects the whole node
    description: str
    reported_by: str
    policy_source: str = ""  # the policy or label that makes this a reason to move
    faults: tuple[Fault, ...] = ()

    @property
    def voluntary(self) -> bool:
        """Whether the move is voluntary, which means that the pod still works on its current node."""
        return is_voluntary(self.kind)


@dataclass(frozen=True)
class AffectedPod:
    """A pod on a bad chip or node, and whether the reconciler is allowed to evict the pod."""

    pod: Pod
    cause: MoveCause
    evictability: Evictable | NotEvictable


def find_affected_pods(
    cluster: Cluster, healths: HealthByNode, isolations: Sequence[Isolation]
) -> Iterator[AffectedPod]:
    """Return the pods that a fault, an isolation or maintenance affects.

    Only pods that an application or a FaultPolicy covers are returned.
    """
    affected_nodes = {
        node
        for node, health in healths.items()
        if health.faults
        and any(fault.effect != "notice" or fault.level == UNLISTED_CHIP for fault in health.faults)
    }
    affected_nodes |= {*cluster.under_maintenance, *(isolation.node for isolation in isolations)}
    for node in sorted(affected_nodes & healths.keys()):
        draining = [isolation for isolation in isolations if isolation.node == node and isolation.moves_pods]
        for pod in cluster.pods_on(node):
            if pod.terminating and cluster.nodes[node].ready:  # its kubelet will finish stopping it
                continue
            if affected := _check_pod(cluster, pod, healths, draining):
                yield affected


def _check_pod(
    cluster: Cluster, pod: Pod, healths: HealthByNode, isolations: Iterable[Isolation]
) -> AffectedPod | None:
    if well_known.NODE_JOB_LABEL in pod.labels:  # it runs a maintenance step or a burn-in test on this node
        return None
    maintenance_source = cluster.under_maintenance.get(pod.node)
    if not pod.uses_npus and not (maintenance_source and is_drained_without_chips(cluster, pod)):
        return None
    health = healths[pod.node]
    chips: Collection[str] = pod.chips
    doubtful, doubt = _doubtful_faults(cluster, pod, health)
    if not chips and pod.uses_static_vnpu:  # nothing shows which chip a 310P's static vNPU is on
        chips = {fault.chip for fault in health.faults}
    faults = health.of_chips(chips) if pod.uses_npus else []
    own_isolations = [isolation for isolation in isolations if isolation.chip in pod.chips]
    if not (faults or doubtful or own_isolations or maintenance_source):
        return None
    evictability = evictability_of(cluster, pod)
    if evictability is None:
        return None

    policy = evictability.policy
    cause = _fault_cause(faults) or _isolation_cause(own_isolations) or _degraded_cause(pod, faults, policy)
    if pod.terminating:
        return _stuck_terminating(pod, cause, evictability) if cause and cause.kind == "lost" else None
    if cause is None and maintenance_source:
        cause = MoveCause("maintenance", (), "maintenance", maintenance_source)
    if cause:
        return AffectedPod(pod, cause, evictability)
    if doubtful:
        return AffectedPod(pod, _cause_from_faults("fault", doubtful), NotEvictable(doubt, policy))
    tolerated = [
        fault
        for fault in faults
        if fault.chip in health.withheld_chips and fault.effect in _REASONS_NOT_TO_EVICT
    ]
    if tolerated:
        reason = _REASONS_NOT_TO_EVICT[tolerated[0].effect]
        return AffectedPod(pod, _cause_from_faults("fault", tolerated), NotEvictable(reason, policy))
    return None


def _doubtful_faults(cluster: Cluster, pod: Pod, health: NodeHealth) -> tuple[list[Fault], str]:
    """Return the faults that may affect a pod, but are no evidence for a move, and the reason for that."""
    uuids = {allocation.uuid for allocation in pod.allocations}
    if unlisted := [fault for fault in health.faults if fault.level == UNLISTED_CHIP and fault.code in uuids]:
        return unlisted, _CHIP_NOT_LISTED
    if pod.chips or pod.is_pending or not pod.uses_npus:
        return [], ""
    node, fatal = cluster.nodes[pod.node], [fault for fault in health.faults if fault.is_fatal]
    if node.stack != "MindCluster":
        return fatal, _CHIPS_UNKNOWN
    if DEVICE_PLUGIN.inventory_of(node).lacks_logical_numbers:
        return fatal, _NUMBERS_UNKNOWN
    return [], ""  # the Device Plugin records a pod's chips a moment after the pod has started


def _stuck_terminating(pod: Pod, cause: MoveCause, evictability: Evictable | NotEvictable) -> AffectedPod:
    """Return the `AffectedPod` for a pod that is stuck in Terminating because its node is not Ready.

    Another component or a person evicted this pod. The other pods of the pod's eviction group might already
    have been replaced, so this pod is handled alone.
    """
    if isinstance(evictability, Evictable):
        mode = "grace" if evictability.volcano_first else evictability.mode
        evictability = replace(evictability, grouping=None, volcano_first=False, mode=mode)
    return AffectedPod(pod, cause, evictability)


def is_drained_without_chips(cluster: Cluster, pod: Pod) -> bool:
    """Return whether a pod that uses no chips is moved when its node is under maintenance.

    A FaultPolicy covers only pods with chips. A pod without chips is moved only if the pod belongs to a
    synced application.
    """
    is_bound_to_node = pod.owner is not None and is_node_bound(pod.owner.key.group_kind)
    return not is_bound_to_node and application_of(cluster, pod) is not None


def _fault_cause(faults: Sequence[Fault]) -> MoveCause | None:
    if lost := [fault for fault in faults if fault.effect == "lost"]:
        return _cause_from_faults("lost", lost)
    fatal = [fault for fault in faults if fault.is_fatal]
    return _cause_from_faults("fault", fatal) if fatal else None


def _isolation_cause(isolations: Sequence[Isolation]) -> MoveCause | None:
    if not isolations:
        return None
    first = min(isolations, key=lambda isolation: isolation.cause == "reset")  # any other cause comes first
    chips = _sorted_chips({isolation.chip for isolation in isolations if isolation.cause == first.cause})
    kind: CauseKind = "reset" if first.cause == "reset" else "isolated"
    return MoveCause(kind, chips, first.reason, first.policy or "`reconciler hold`")


def _degraded_cause(pod: Pod, faults: Sequence[Fault], policy: EffectivePolicy) -> MoveCause | None:
    is_marked_by_clusterd = vendor.SEPARATE_POD.items() <= pod.labels.items()
    for effect, field in (("sub-health", "sub_health"), ("network", "network")):
        degraded = [fault for fault in faults if fault.effect == effect]
        if degraded and (getattr(policy, field) == "move" or is_marked_by_clusterd):
            source = (
                "the label fault-type that ClusterD set on the pod"
                if is_marked_by_clusterd
                else policy.sources[field]
            )
            return _cause_from_faults("degraded", degraded, source)
    return None


def _cause_from_faults(kind: CauseKind, faults: Sequence[Fault], policy_source: str = "") -> MoveCause:
    return MoveCause(
        kind,
        chips=_sorted_chips({fault.chip for fault in faults} - {""}),
        description=_join_distinct(map(str, faults)),
        reported_by=_join_distinct(fault.source for fault in faults),
        policy_source=_join_distinct([*(fault.policy for fault in faults), policy_source]),
        faults=tuple(faults),
    )


def _join_distinct(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, texts)))


def _sorted_chips(chips: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(chips, key=chip_id))
