"""Every NPU node and chip, with its health and the pods on it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from reconciler.ascend.chips import chip_id, resource_of
from reconciler.ascend.device_info import Fault
from reconciler.ascend.labels import RESOURCE_PREFIX
from reconciler.faults.cluster import Cluster, Node, Pod
from reconciler.faults.health import Health, health
from reconciler.spec.kinds import NodePool

_MOST_CHIPS = 64  # a larger count is of cores or shares


@dataclass(frozen=True)
class Tenant:
    pod: Pod
    workload: str  # its name, or the pod's own


@dataclass(frozen=True)
class Chip:
    name: str
    state: Literal["healthy", "unhealthy", "unknown"]
    fault: Fault | None
    tenants: tuple[Tenant, ...]


@dataclass(frozen=True)
class Machine:
    name: str
    pool: str | None
    health: Health
    chips: tuple[Chip, ...]


def fleet(cluster: Cluster, now: float) -> list[Machine]:
    pools = {
        node: pool
        for scope in cluster.scopes.values()
        for pool in scope.pools
        for node in pool.spec.node_names
    }
    tenants: dict[str, dict[str, list[Tenant]]] = defaultdict(lambda: defaultdict(list))
    for pod in cluster.pods:
        workload = cluster.workload_of(pod)
        for chip in pod.chips:
            tenants[pod.node][chip].append(Tenant(pod, workload.key.name if workload else pod.name))
    machines = []
    for name, node in sorted(cluster.nodes.items()):
        known = health(cluster.reports.get(name), now)
        pool = pools.get(name)
        names = _chip_names(node, pool, {*known.unhealthy, *tenants[name]})
        if names or node.capacity or name in cluster.reports:
            chips = tuple(_chip(chip, known, tenants[name][chip]) for chip in names)
            machines.append(Machine(name, pool.metadata.name if pool else None, known, chips))
    return machines


def _chip(name: str, known: Health, tenants: list[Tenant]) -> Chip:
    fault = known.unhealthy.get(name)
    return Chip(
        name,
        "unhealthy" if fault else "healthy" if known.state == "monitored" else "unknown",
        fault,
        tuple(tenants),
    )


def _chip_names(node: Node, pool: NodePool | None, seen: set[str]) -> list[str]:
    """No report lists every chip, so ids run from 0 to the node's capacity unless others have been seen."""
    amounts = {name: number for name, number in node.capacity.items() if 0 < number <= _MOST_CHIPS}
    if not amounts and pool and pool.spec.hardware:
        amounts = {pool.spec.hardware.resource: pool.spec.chips}
    names = set(seen)
    for resource, number in amounts.items():
        missing = number - sum(resource_of(chip) == resource for chip in seen)
        unseen = [
            name
            for i in range(number)
            if (name := f"{resource.removeprefix(RESOURCE_PREFIX)}-{i}") not in seen
        ]
        names.update(unseen[: max(missing, 0)])
    return sorted(names, key=lambda chip: (resource_of(chip), chip_id(chip)))
