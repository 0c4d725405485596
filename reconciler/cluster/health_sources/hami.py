"""HAMi's device plugin, which lists a node's chips in an annotation of the Node.

It serves both HAMi's own scheduler and upstream Volcano. Volcano ignores the health in that list.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from reconciler.api.value_types import format_duration
from reconciler.ascend import hami
from reconciler.ascend import labels as vendor
from reconciler.ascend.hami import Register
from reconciler.ascend.stacks import stack_of
from reconciler.cluster.health_source import HealthSource, NodeReport, Watch
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json, annotations_of
from reconciler.core.resources import CONFIG_MAPS
from reconciler.state.ledger import Fault, Ledger

TemplateSizes = Mapping[str, tuple[int, ...]]  # by resource name

UNLISTED_CHIP = "unlisted chip"  # the level of a notice that a pod holds the chip whose UUID is the code
_HEALTHY = NodeReport("monitored")
_STALE = f"the node's HAMi handshake has not changed for over {format_duration(hami.STALE_AFTER)}"
_ADVICE = "check that HAMi's device plugin runs on that node, and that it tolerates the node's taints"


class HAMiSource(HealthSource):
    """Reads the health of each chip from the Node, and finds each pod's chips by their UUIDs."""

    name = "HAMi"
    stack = "HAMi"
    watches = (Watch(CONFIG_MAPS, hami.CONFIG_NAMESPACE),)

    def parse_object(self, body: Json) -> TemplateSizes | None:
        is_config = body["metadata"]["name"] == hami.CONFIG_NAME
        return hami.parse_template_sizes(body.get("data") or {}) if is_config else None

    def collect(self, parsed: Mapping[str, TemplateSizes]) -> TemplateSizes:
        return parsed.get(hami.CONFIG_NAME, {})

    def parse_node(self, body: Json, node: Node) -> Node:
        for word in hami.registered_words(body):
            resource, register = vendor.RESOURCE_PREFIX + word, hami.parse_register(body, word)
            if _serves_node(body, node, resource, register):
                return self._with_register(node, resource, register)
        return node

    def _with_register(self, node: Node, resource: str, register: Register) -> Node:
        """Return the node with its report, and with its capacity in chips.

        The kubelet counts a chip once for each pod that may share it.
        """
        chips = len(register.devices)
        has_healthy_chips = any(device.is_healthy for device in register.devices.values())
        is_offered = node.allocatable.get(resource) or not has_healthy_chips
        return replace(
            node,
            stack="HAMi",
            capacity={resource: chips},
            allocatable={**node.allocatable, resource: chips if is_offered else 0},
            chips=frozenset(register.devices),
            chip_uuids={chip: device.uuid for chip, device in register.devices.items()},
            reports={self.name: register},
        )

    def is_renewal(self, old: Node, new: Node) -> bool:
        before, after = old.reports.get(self.name), new.reports.get(self.name)
        if not (before and after and before.updated and after.updated):
            return False
        renewed = replace(old, reports={self.name: replace(before, updated=after.updated)})
        return renewed == new and after.updated - before.updated < hami.STALE_AFTER

    def parse_pod(self, body: Json, pod: Pod) -> Pod:
        allocations = hami.parse_allocations(body)
        return replace(pod, allocations=allocations, devices=(), assigned=()) if allocations else pod

    def resolve_pods(self, cluster: Cluster) -> Iterator[Pod]:
        for name, node in cluster.nodes.items():
            if register := node.reports.get(self.name):
                yield from (
                    pod.on_devices(register.devices) for pod in cluster.pods_on(name) if pod.allocations
                )

    def report_date(self, cluster: Cluster, node: str) -> float | None:
        reports = cluster.nodes[node].reports if node in cluster.nodes else {}
        register: Register | None = reports.get(self.name)
        return register.updated if register else None

    def assess(self, cluster: Cluster, ledger: Ledger, now: float) -> Iterator[tuple[str, NodeReport]]:
        for name, node in cluster.nodes.items():
            if register := node.reports.get(self.name):
                yield name, self._assess_node(cluster, name, register, now)

    def _assess_node(self, cluster: Cluster, node: str, register: Register, now: float) -> NodeReport:
        if problem := _why_untrusted(cluster.nodes[node], register, now):
            return NodeReport("unknown", f"{problem}; {_ADVICE}")
        policy = cluster.chip_policy
        faults = [
            Fault(
                chip=chip,
                source=self.name,
                effect="sub-health" if policy.hami_unhealthy == "degraded" else "unhealthy",
                policy=policy.hami_source,
            )
            for chip, device in register.devices.items()
            if not device.is_healthy
        ]
        pool = cluster.pool_of(node)
        if pool and len(register.devices) < pool.spec.chips:  # the plugin may have been told to skip them
            level = f"{pool.spec.chips - len(register.devices)} of {pool.spec.chips} chips missing"
            faults.append(Fault(chip="", source=self.name, effect="notice", level=level))
        in_use = {allocation.uuid for pod in cluster.pods_on(node) for allocation in pod.allocations}
        for uuid in sorted(in_use.difference(cluster.nodes[node].chip_uuids.values())):
            faults.append(Fault(chip="", source=self.name, effect="notice", level=UNLISTED_CHIP, code=uuid))
        if not faults:
            return _HEALTHY
        return NodeReport("monitored", faults=tuple(faults), schedulers_may_ignore=True)


def _why_untrusted(node: Node, register: Register, now: float) -> str:
    # This comes first, because HAMi's scheduler keeps removing and rewriting the handshake of such a node.
    if register.devices and not any(map(node.allocatable.get, node.capacity)):
        return "HAMi's report lists healthy chips, but no chip is allocatable"
    if register.problem:
        return register.problem
    age = now - (register.updated or 0)
    if age < -hami.STALE_AFTER:
        return "HAMi's report is dated in the future, so the reconciler's clock is behind the API server's"
    return _STALE if age > hami.STALE_AFTER else ""


def _serves_node(body: Json, node: Node, resource: str, register: Register) -> bool:
    """Return whether HAMi offers the node's chips. Its annotations stay on a node after it is removed."""
    capacity = node.capacity.get(resource) or node.allocatable.get(resource)
    if capacity and capacity == sum(device.max_pods for device in register.devices.values()):
        return True
    has_mindcluster = vendor.CHIP_INVENTORY in annotations_of(body)
    if capacity:
        counts_shares = capacity > len(register.devices) and not has_mindcluster
        return stack_of(resource) != "MindCluster" or counts_shares
    return resource in node.capacity and not has_mindcluster and not any(node.capacity.values())


HAMI = HAMiSource()
