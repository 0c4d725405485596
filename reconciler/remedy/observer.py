"""Reads all that fault handling decides on."""

from collections.abc import Callable
from typing import Any

from reconciler.ascend import device_info
from reconciler.ascend.device_info import DeviceInfo
from reconciler.faults.cluster import Cluster, Node, Pod, Scope, Workload
from reconciler.kube import resources, store
from reconciler.kube.client import Client
from reconciler.kube.concurrency import together
from reconciler.kube.informer import Informer
from reconciler.spec import marks
from reconciler.spec.findings import Failure
from reconciler.spec.objects import Json
from reconciler.spec.state import Inventory


class Observer:
    def __init__(self, client: Client) -> None:
        config_maps = resources.CONFIG_MAPS
        # By name and not by label: before v6 the reports carry none.
        self._reports = Informer(client, config_maps, _report, namespace=device_info.NAMESPACE)
        self._aggregates = Informer(
            client, config_maps, _aggregate, namespace=device_info.AGGREGATE_NAMESPACE
        )
        self._scopes = Informer(client, config_maps, _scope, namespace=marks.STATE_NAMESPACE)
        self._nodes = Informer(client, resources.NODES, Node.of)
        self._pods = Informer(client, resources.PODS, Pod.of)
        self._workloads = [
            Informer(client, resource, Workload.of)
            for resource in (resources.DEPLOYMENTS, resources.REPLICA_SETS, resources.STATEFUL_SETS)
        ]
        self._details: list[Informer[Any]] = [self._aggregates, self._scopes, self._pods, *self._workloads]
        self._all: list[Informer[Any]] = [self._reports, self._nodes, *self._details]

    @property
    def current(self) -> bool:
        return all(informer.current for informer in self._all)

    @property
    def names(self) -> set[str]:
        """The names that have been synced to this cluster."""
        return {name.removeprefix(store.INVENTORY_PREFIX) for _, name in self._scopes.items}

    async def load(self, *, only_if_faulted: bool = False) -> None:
        """Listing every pod is the costly part, and on a healthy fleet it can change no decision."""
        await self._reports.load()
        if only_if_faulted and not self._reports.items:
            return
        await self._nodes.load()
        if not only_if_faulted or any(report.unhealthy for report in self._reports.items.values()):
            await together(*(informer.load() for informer in self._details))

    async def watch(self, changed: Callable[[], None]) -> None:
        await together(*(informer.run(changed) for informer in self._all))

    def cluster(self) -> Cluster:
        scopes = {}
        for (_, name), scope in self._scopes.items.items():
            if isinstance(scope, str):  # its policies may be the ones that forbid a move
                raise Failure("state", f"no pod is moved while {scope}")
            scopes[name.removeprefix(store.INVENTORY_PREFIX)] = scope
        shards = self._aggregates.items.values()
        return Cluster(
            nodes={node.name: node for node in self._nodes.items.values()},
            reports={
                name.removeprefix(device_info.NAME_PREFIX): report
                for (_, name), report in self._reports.items.items()
            },
            aggregate={node: chips for shard in shards for node, chips in shard.items()} if shards else None,
            pods=list(self._pods.items.values()),
            workloads={each.uid: each for informer in self._workloads for each in informer.items.values()},
            scopes=scopes,
        )


def _report(body: Json) -> DeviceInfo | None:
    if not body["metadata"]["name"].startswith(device_info.NAME_PREFIX):
        return None
    return device_info.parse_device_info(body.get("data") or {})


def _aggregate(body: Json) -> dict[str, frozenset[str]] | None:
    name = body["metadata"]["name"]
    if not name.startswith(device_info.AGGREGATE_PREFIX):
        return None
    return device_info.parse_aggregate(name, body.get("data") or {})


def _scope(body: Json) -> Scope | str | None:
    """The scope, or why it cannot be read."""
    if not body["metadata"]["name"].startswith(store.INVENTORY_PREFIX):
        return None
    try:
        return Scope.of(store.decode(Inventory, body))
    except Failure as failure:
        return str(failure)
