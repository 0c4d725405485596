"""Lists every NPU node and chip with its health and its pods, for `status` and the other reports."""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from typing import get_args

from reconciler.api.node_pool import NodePool
from reconciler.ascend import labels as vendor
from reconciler.cluster.allocatable import Allocatable, compare_allocatable
from reconciler.cluster.chip_states import ChipState, chip_states
from reconciler.cluster.node_health import NodeHealth
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.decision import Decision
from reconciler.remediation.enforcement import our_taints
from reconciler.remediation.maintenance.other_schedulers import shared_nodes
from reconciler.remediation.remaining_work import npu_pods_on
from reconciler.state.ledger import Fault, FaultEffect, Isolation, IsolationMethod

_REMOVED_NODE_HEALTH = NodeHealth("not monitored", "the node is no longer in the cluster")


@dataclass(frozen=True)
class PodOnChip:
    """A pod that uses a chip."""

    pod: Pod
    workload: str  # the name of its workload, or the pod's own name if it has none


@dataclass(frozen=True)
class Chip:
    """One chip, with its state and the pods that use it."""

    name: str
    state: ChipState
    faults: tuple[Fault, ...]  # the most serious first, without the faults of the whole node
    pods: tuple[PodOnChip, ...]
    is_free: bool  # it is healthy and unused, and its node offers it to new pods
    uuid: str = ""  # set if its stack identifies it by a UUID


@dataclass(frozen=True)
class FleetNode:
    """One NPU node, with its health, its chips and its active isolations."""

    name: str
    pool: str | None
    health: NodeHealth
    chips: tuple[Chip, ...]
    isolations: tuple[tuple[Isolation, IsolationMethod], ...]
    maintenance: bool
    closed: bool  # it has a taint of ours
    drained: bool  # the cluster shows that taint, and no NPU pod of anyone's is left
    npu_pods: tuple[Pod, ...]  # set only for a node that is closed
    is_cordoned: bool
    mismatch: Allocatable | None  # set if its `allocatable` disagrees with its health report
    is_shared: bool = False  # it is closed, and another scheduler may use it; see `with_other_schedulers`


def fleet(cluster: Cluster, decision: Decision) -> list[FleetNode]:
    """Return the NPU nodes with their chips and health, sorted by name.

    A node is included if it has chips, a health report, or a taint that the reconciler set.
    """
    isolations: dict[str, list[tuple[Isolation, IsolationMethod]]] = defaultdict(list)
    for isolation, method in decision.enforced.items():
        isolations[isolation.node].append((isolation, method))
    isolated_chips = decision.ledger.isolated_chips
    shared = shared_nodes(cluster) if decision.tainted_nodes else {}
    nodes = []
    # An isolation remains after its Node is deleted, because the node may join the cluster again.
    for name in sorted({*cluster.nodes, *isolations}):
        node = cluster.nodes.get(name) or Node(name, {}, {})
        pool = cluster.pool_of(name)
        health = decision.healths.get(name) or _REMOVED_NODE_HEALTH
        states = chip_states(node, pool, health, cluster.pods_on(name), isolated_chips.get(name, ()))
        if states or node.capacity or health.monitored_by or name in decision.tainted_nodes:
            pods = _pods_by_chip(cluster, name)
            mismatch = _mismatch(node, pool, health)
            is_closed = name in decision.tainted_nodes
            npu_pods = tuple(npu_pods_on(cluster, name)) if is_closed else ()
            uuids = {**decision.ledger.chip_uuids.get(name, {}), **node.chip_uuids}
            offers_chips = not (is_closed or node.is_cordoned or _is_left_unused(mismatch, health))
            chips = tuple(
                Chip(
                    chip,
                    state,
                    _own_faults(chip, health),
                    tuple(pods[chip]),
                    is_free=offers_chips and state == "healthy" and not pods[chip],
                    uuid=uuids.get(chip, ""),
                )
                for chip, state in states.items()
            )
            nodes.append(
                FleetNode(
                    name,
                    pool.metadata.name if pool else None,
                    health,
                    chips,
                    tuple(isolations[name]),
                    maintenance=name in decision.under_maintenance,
                    closed=is_closed,
                    drained=is_closed and bool(our_taints(node)) and not npu_pods,
                    npu_pods=npu_pods,
                    is_cordoned=node.is_cordoned,
                    mismatch=mismatch,
                    is_shared=is_closed and name in shared,
                )
            )
    return nodes


def with_other_schedulers(nodes: Iterable[FleetNode], undrained: Container[str] | None) -> list[FleetNode]:
    """Return the nodes, of which only those are `drained` that every other scheduler has drained too.

    `undrained` has the nodes on which another scheduler has or may start a job. None means unknown.
    """

    def may_have_job(node: FleetNode) -> bool:
        return node.is_shared if undrained is None else node.name in undrained

    return [replace(node, drained=False) if node.drained and may_have_job(node) else node for node in nodes]


def _mismatch(node: Node, pool: NodePool | None, health: NodeHealth) -> Allocatable | None:
    if health.state != "monitored" or not node.ready:
        return None
    allocatable = compare_allocatable(node, pool, health)
    return allocatable if allocatable.disagrees else None


def _is_left_unused(mismatch: Allocatable | None, health: NodeHealth) -> bool:
    """Return whether a wrong `allocatable` keeps new pods off all the chips of a node."""
    if mismatch is None:
        return False
    return mismatch.is_plugin_down or (mismatch.is_too_low and health.view_of(vendor.VOLCANO) is not None)


def _pods_by_chip(cluster: Cluster, node: str) -> dict[str, list[PodOnChip]]:
    pods: dict[str, list[PodOnChip]] = defaultdict(list)
    for pod in cluster.pods_on(node):
        workload = cluster.workload_of(pod)
        for chip in pod.chips:
            pods[chip].append(PodOnChip(pod, workload.key.name if workload else pod.name))
    return pods


def _own_faults(chip: str, health: NodeHealth) -> tuple[Fault, ...]:
    """Return the faults of one chip, the most serious first."""
    if not health.faults:
        return ()
    faults = (fault for fault in health.faults if fault.chip == chip)
    return tuple(sorted(faults, key=lambda fault: get_args(FaultEffect).index(fault.effect)))
