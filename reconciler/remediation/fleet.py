"""Every NPU node and chip, with its health and the pods on it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, get_args

from reconciler.cluster.node_health import NodeHealth
from reconciler.cluster.nodes import Node, chip_names
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.decision import Decision
from reconciler.state.ledger import Effect, Fault, Isolation, Means

ChipState = Literal["healthy", "unhealthy", "isolated", "degraded", "resetting", "unknown"]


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
    machines = []
    for name in sorted({*cluster.nodes, *isolations}):  # an isolation outlasts its Node, which may rejoin
        node, pool = cluster.nodes.get(name) or Node(name, {}, {}), cluster.pool_of(name)
        health = decision.healths.get(name) or NodeHealth("not monitored", "it is no longer in the cluster")
        tenants: dict[str, list[Tenant]] = defaultdict(list)
        for pod in cluster.pods_on(name):
            workload = cluster.workload_of(pod)
            for chip in pod.chips:
                tenants[chip].append(Tenant(pod, workload.key.name if workload else pod.name))
        held = {each.chip for each, _ in isolations[name] if each.cause != "fault"}
        names = chip_names(node, pool, {*(each.chip for each in health.faults), *tenants, *held} - {""})
        if names or node.capacity or name in cluster.reports or name in decision.closed_nodes:
            chips = tuple(_chip(chip, health, chip in held, tenants[chip]) for chip in names)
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


def _chip(name: str, health: NodeHealth, isolated: bool, tenants: list[Tenant]) -> Chip:
    if not (health.faults or isolated) and health.state == "monitored":
        return Chip(name, "healthy", (), tuple(tenants))
    faults = sorted(health.of_chips([name]), key=lambda fault: get_args(Effect).index(fault.effect))
    effects = {fault.effect for fault in faults}
    states: dict[ChipState, bool] = {
        "unhealthy": any(fault.breaks for fault in faults),
        "resetting": "resetting" in effects,
        "isolated": isolated,
        "degraded": bool(effects - {"notice"}),
        "unknown": health.state != "monitored",
        "healthy": True,
    }
    state = next(state for state, holds in states.items() if holds)
    return Chip(name, state, tuple(fault for fault in faults if fault.chip), tuple(tenants))
