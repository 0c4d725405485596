"""Reads all that fault handling decides on."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from reconciler.ascend import clusterd, device_info, node_info
from reconciler.ascend import labels as vendor
from reconciler.ascend.clusterd import Aggregate
from reconciler.ascend.device_info import DeviceInfo
from reconciler.ascend.node_info import NodeInfo
from reconciler.cluster.applications import Application
from reconciler.cluster.nodes import Node
from reconciler.cluster.pod_index import PodIndex
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster, DisruptionBudget
from reconciler.core import resources, well_known
from reconciler.core.concurrency import gather_or_cancel
from reconciler.core.errors import Failure
from reconciler.core.objects import Json, labels_of
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.informer import Informer
from reconciler.kube.inventory_shards import Bulk
from reconciler.remediation.enforcement import MESSAGE_PREFIX
from reconciler.remediation.executor import public_faults
from reconciler.state.inventory import Inventory
from reconciler.state.ledger import PublicFault
from reconciler.workloads.live import Workload


class Observer:
    def __init__(self, client: Client) -> None:
        config_maps = resources.CONFIG_MAPS
        # By name and not by label: before v6 the reports carry none.
        self._reports = Informer(client, config_maps, _report, namespace=device_info.NAMESPACE)
        self._cluster_reports = Informer(client, config_maps, _cluster_report, namespace=clusterd.NAMESPACE)
        self._state = Informer(client, config_maps, _state, namespace=well_known.STATE_NAMESPACE)
        self._scopes: dict[str, tuple[Json, Inventory, Application]] = {}  # with what each was read from
        self._bulks: dict[str, Bulk] = defaultdict(Bulk)
        self._nodes = Informer(client, resources.NODES, Node.of)
        self._pods = Informer(client, resources.PODS, Pod.of)
        self._index = PodIndex()
        self._aggregate: tuple[list[Aggregate], Aggregate | None] = [], None  # with its shards
        self._budgets = Informer(client, resources.DISRUPTION_BUDGETS, DisruptionBudget.of)
        self._pod_groups = Informer(client, resources.POD_GROUPS, _switches, optional=True)
        built_in = (resources.DEPLOYMENTS, resources.REPLICA_SETS, resources.STATEFUL_SETS, resources.JOBS)
        custom = (resources.VCJOBS, resources.ACJOBS, resources.LEADER_WORKER_SETS)
        self._workloads = [
            Informer(client, each, Workload.of, optional=each in custom) for each in (*built_in, *custom)
        ]
        self._health: list[Informer[Any]] = [self._reports, self._cluster_reports, self._state, self._nodes]
        self._tenants: list[Informer[Any]] = [self._pods, self._budgets, self._pod_groups, *self._workloads]

    @property
    def current(self) -> bool:
        return all(informer.current for informer in (*self._health, *self._tenants))

    @property
    def names(self) -> set[str]:
        """The names that have been synced to this cluster."""
        stored = (name for _, name in self._state.items if name.startswith(store.INVENTORY_PREFIX))
        return {name.removeprefix(store.INVENTORY_PREFIX) for name in stored}

    @property
    def ledger_version(self) -> str | None:
        version = self._state.items.get((well_known.STATE_NAMESPACE, store.LEDGER))
        return version if isinstance(version, str) else None

    async def load(self, needs_pods: Callable[[Cluster], bool] | None = None) -> None:
        """Listing every pod is the costly part, and on a healthy fleet it can change no decision."""
        await gather_or_cancel(*(informer.load() for informer in self._health))
        if needs_pods is None or needs_pods(self.cluster()):
            await gather_or_cancel(*(informer.load() for informer in self._tenants))

    async def watch(self, changed: Callable[[], None]) -> None:
        await gather_or_cancel(*(informer.run(changed) for informer in (*self._health, *self._tenants)))

    def cluster(self) -> Cluster:
        state = {name: value for (_, name), value in self._state.items.items()}
        nodes = {node.name: node for node in self._nodes.items.values()}
        reports = {
            name.removeprefix(device_info.NAME_PREFIX): each
            for (_, name), each in self._reports.items.items()
        }
        others = {name: value for (_, name), value in self._cluster_reports.items.items()}
        shards = [value for value in others.values() if isinstance(value, Aggregate)]
        if shards != self._aggregate[0]:
            self._aggregate = shards, Aggregate.of(shards) if shards else None
        if (changes := self._pods.changes()) is None:
            self._index, changes = PodIndex(), ([], list(self._pods.items.values()))
        self._index = self._index.changed(*changes) if any(changes) else self._index
        pods: Collection[Pod] = self._index
        if old := {name for name, node in nodes.items() if node.old_report and name not in reports}:
            pods = [
                replace(pod, devices=pod.devices or pod.assigned) if pod.node in old else pod for pod in pods
            ]
        return Cluster(
            nodes=nodes,
            reports=reports,
            aggregate=self._aggregate[1],
            pods=pods,
            workloads={each.uid: each for informer in self._workloads for each in informer.items.values()},
            scopes={name: self.inventory(name)[1] for name in self.names},
            node_reports={
                name.removeprefix(node_info.NAME_PREFIX): each
                for name, each in others.items()
                if isinstance(each, NodeInfo)
            },
            pod_groups=dict(self._pod_groups.items),
            budgets=list(self._budgets.items.values()),
            messages=[each for each in state.values() if isinstance(each, PublicFault)],
        )

    def inventory(self, name: str) -> tuple[Inventory, Application]:
        """Only the scope has all its objects."""
        state: dict[str, Any] = {key: value for (_, key), value in self._state.items.items()}
        head = state[store.INVENTORY_PREFIX + name]
        if self._scopes.get(name, (None,))[0] is not head:
            try:
                inventory = store.decode(Inventory, head, state, self._bulks[name])
                self._scopes[name] = head, inventory, Application.of(inventory, self._bulks[name].entries)
            except Failure as failure:  # its policies may be the ones that forbid a move
                raise Failure("state", f"no pod is moved while {failure}") from None
        return self._scopes[name][1:]


def _report(body: Json) -> DeviceInfo | None:
    if not body["metadata"]["name"].startswith(device_info.NAME_PREFIX):
        return None
    return device_info.parse_device_info(body.get("data") or {})


def _cluster_report(body: Json) -> NodeInfo | Aggregate | None:
    name, data = body["metadata"]["name"], body.get("data") or {}
    if name.startswith(node_info.NAME_PREFIX):
        return node_info.parse_node_info(data)
    return clusterd.parse_shard(name, data)


def _state(body: Json) -> Json | PublicFault | str | None:
    name = body["metadata"]["name"]
    if name == store.LEDGER:
        return str(body["metadata"]["resourceVersion"])
    if name.startswith(MESSAGE_PREFIX):
        return public_faults.read(body)
    return body if name.startswith((store.INVENTORY_PREFIX, store.PART_PREFIX)) else None


def _switches(pod_group: Json) -> Mapping[str, str] | None:
    watched = {vendor.FAULT_SCHEDULING, *(label for label, _, _ in vendor.SELF_RECOVERY)}
    return {key: value for key, value in labels_of(pod_group).items() if key in watched} or None
