"""Every NPU node and chip, with its health and the pods on it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import get_args

from reconciler.cluster.chip_states import ChipState as ChipState
from reconciler.cluster.chip_states import chip_states
from reconciler.cluster.node_health import NodeHealth
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.decision import Decision
from reconciler.state.ledger import Effect, Fault, Isolation, Means


@dataclass(frozen=True)
class Tenant:
    pod: Pod
    workload: str  # its name, or the pod's own


@dataclass(frozen=True)
class Chip:
    name: str
    state: ChipState
    faults: tuple[Fault, ...]  # its own, the worst first
    tenants: tuple[Tenant, ...]


@dataclass(frozen=True)
class Machine:
    name: str
    pool: str | None
    health: NodeHealth
    chips: tuple[Chip, ...]
    isolations: tuple[tuple[Isolation, Means], ...]
    maintenance: bool
    closed: bool  # by a taint of ours


def fleet(cluster: Cluster, decision: Decision) -> list[Machine]:
    isolations: dict[str, list[tuple[Isolation, Means]]] = defaultdict(list)
    for isolation, means in decision.enforced.items():
        isolations[isolation.node].append((isolation, means))
    isolated_chips = decision.ledger.isolated_chips
    machines = []
    for name in sorted({*cluster.nodes, *isolations}):  # an isolation outlasts its Node, which may rejoin
        node, pool = cluster.nodes.get(name) or Node(name, {}, {}), cluster.pool_of(name)
        health = decision.healths.get(name) or NodeHealth("not monitored", "it is no longer in the cluster")
        tenants: dict[str, list[Tenant]] = defaultdict(list)
        for pod in cluster.pods_on(name):
            workload = cluster.workload_of(pod)
            for chip in pod.chips:
                tenants[chip].append(Tenant(pod, workload.key.name if workload else pod.name))
        states = chip_states(node, pool, health, cluster.pods_on(name), isolated_chips.get(name, ()))
        if states or node.capacity or health.monitored_by or name in decision.closed_nodes:
            chips = tuple(
                Chip(chip, state, _own_faults(chip, health), tuple(tenants[chip]))
                for chip, state in states.items()
            )
            machines.append(
                Machine(
                    name,
                    pool.metadata.name if pool else None,
                    health,
                    chips,
                    tuple(isolations[name]),
                    maintenance=name in cluster.maintained,
                    closed=name in decision.closed_nodes,
                )
            )
    return machines


def _own_faults(chip: str, health: NodeHealth) -> tuple[Fault, ...]:
    """Return the faults of one chip, the most serious first."""
    if not health.faults:
        return ()
    faults = (fault for fault in health.faults if fault.chip == chip)
    return tuple(sorted(faults, key=lambda fault: get_args(Effect).index(fault.effect)))
