"""Reads and watches all the Kubernetes objects that fault handling needs for its decisions."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from reconciler.ascend import labels as vendor
from reconciler.cluster.applications import Application
from reconciler.cluster.disruption_budget import DisruptionBudget
from reconciler.cluster.health_source import HealthSource
from reconciler.cluster.parsing import is_renewal, parse_node, parse_pod, with_resolved_pods
from reconciler.cluster.pod_index import PodIndex
from reconciler.cluster.registry import HEALTH_SOURCES
from reconciler.cluster.snapshot import Cluster
from reconciler.core import resources, well_known
from reconciler.core.concurrency import gather_or_cancel
from reconciler.core.errors import Failure
from reconciler.core.objects import Json, labels_of
from reconciler.core.resources import Resource
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.config_map_format import (
    BACKUP_PREFIX,
    INVENTORY_PREFIX,
    PART_PREFIX,
    all_part_names,
    decode,
    stamp_of,
)
from reconciler.kube.discovery import ApiGroups
from reconciler.kube.informer import Informer
from reconciler.kube.inventory_shards import Bulk
from reconciler.kube.memory import Known
from reconciler.remediation.executor import public_faults
from reconciler.remediation.limits_observer import LimitsObserver, load_if_allowed, watch_once_allowed
from reconciler.remediation.public_fault_plan import MESSAGE_PREFIX
from reconciler.state.inventory import Inventory
from reconciler.state.ledger import PublicFault
from reconciler.workloads.kinds.daemon_set import DaemonSetKind
from reconciler.workloads.live import Workload
from reconciler.workloads.planned_work import RolloutState
from reconciler.workloads.registry import WATCHED_KINDS

ParsedBySource = dict[str, object]

_LEDGER_NAMES = (store.LEDGER, BACKUP_PREFIX + store.LEDGER)


class Observer:
    """Watches the cluster, and builds the `Cluster` snapshots that fault handling reads.

    The registered health sources and workload kinds determine which kinds are watched.
    """

    def __init__(self, client: Client) -> None:
        self._memory = client.memory
        self._nodes = Informer(client, resources.NODES, parse_node, is_routine=is_renewal)
        self._reports = _report_informers(client, is_optional=False)
        self._optional_reports = _report_informers(client, is_optional=True)
        self._state = Informer(
            client, resources.CONFIG_MAPS, _parse_state, namespace=well_known.STATE_NAMESPACE
        )
        self._health_informers: list[Informer[Any]] = [self._nodes, self._state, *self._reports]

        self._pods = Informer(client, resources.PODS, parse_pod)
        self._budgets = Informer(client, resources.DISRUPTION_BUDGETS, DisruptionBudget.of, any_version=True)
        self._pod_groups = Informer(client, resources.POD_GROUPS, _fault_handling_labels, optional=True)
        groups = ApiGroups(client)
        self._workloads = {
            group_kind: Informer(
                client, kind.resource, Workload.of, groups=groups if kind.is_custom_resource else None
            )
            for group_kind, kind in WATCHED_KINDS.items()
        }
        self._pod_informers: list[Informer[Any]] = [
            self._pods,
            self._budgets,
            self._pod_groups,
            *self._workloads.values(),
        ]
        # Only a rollout needs these, and an older installation may lack the permission to list them.
        self._daemon_sets = Informer(client, DaemonSetKind.resource, _daemon_set_with_rollout)
        self._limits = LimitsObserver(client)

        self._pod_index = PodIndex()
        self._applications: dict[str, tuple[object, Inventory, Application]] = {}  # each with its source
        self._shards: dict[str, Bulk] = defaultdict(Bulk)

    @property
    def current(self) -> bool:
        """Whether all the watches that are needed to move pods safely are up to date."""
        return all(informer.current for informer in (*self._health_informers, *self._pod_informers))

    @property
    def names(self) -> set[str]:
        """The names of the applications that have been synced to this cluster."""
        documents = self._memory.names.union(
            name.removeprefix(BACKUP_PREFIX) for _, name in self._state.items
        )
        return {
            name.removeprefix(INVENTORY_PREFIX) for name in documents if name.startswith(INVENTORY_PREFIX)
        }

    @property
    def ledger_version(self) -> str | None:
        """The resourceVersion of the ledger's ConfigMap, or None if the ConfigMap does not exist."""
        version = self._state.items.get((well_known.STATE_NAMESPACE, store.LEDGER))
        return version if isinstance(version, str) else None

    @property
    def has_ledger(self) -> bool:
        """Whether the ledger's ConfigMap or its backup exists."""
        return any((well_known.STATE_NAMESPACE, name) in self._state.items for name in _LEDGER_NAMES)

    async def load(self, needs_pods: Callable[[Cluster], bool] | None = None) -> None:
        """Read the objects that fault handling needs, one time and without starting watches.

        Pods and workloads are slow to list. They are skipped if the function `needs_pods` returns False.
        """
        await gather_or_cancel(*(informer.load() for informer in self._health_informers))
        if needs_pods is None or needs_pods(self.cluster()):
            await self.load_pods()

    async def load_pods(self) -> None:
        """Read the pods, the workloads, what limits their scheduling, and the optional health reports."""
        await gather_or_cancel(
            *(informer.load() for informer in self._pod_informers),
            load_if_allowed(self._daemon_sets),
            *map(load_if_allowed, self._optional_reports),
            self._limits.load(),
        )

    async def watch(self, changed: Callable[[], None]) -> None:
        """Watch the cluster until cancelled, and call `changed` after each change."""
        informers = (*self._health_informers, *self._pod_informers)
        await gather_or_cancel(
            *(informer.run(changed) for informer in informers),
            watch_once_allowed(self._daemon_sets, changed),
            *(watch_once_allowed(informer, changed) for informer in self._optional_reports),
            self._limits.watch(changed),
        )

    def cluster(self) -> Cluster:
        """Return a snapshot of the cluster as it is known now."""
        parsed: dict[str, dict[str, object]] = defaultdict(dict)
        for informer in (*self._reports, *self._optional_reports):
            for (_, name), by_source in informer.items.items():
                for source_name, value in by_source.items():
                    parsed[source_name][name] = value
        snapshot = Cluster(
            nodes={node.name: node for node in self._nodes.items.values()},
            reports={source.name: source.collect(parsed[source.name]) for source in HEALTH_SOURCES},
            pods=self._current_pods(),
            workloads={
                workload.uid: workload
                for informer in (*self._workloads.values(), self._daemon_sets)
                for workload in informer.items.values()
            },
            applications={name: self.inventory(name)[1] for name in self.names},
            pod_groups=dict(self._pod_groups.items),
            budgets=list(self._budgets.items.values()),
            messages=[value for value in self._state.items.values() if isinstance(value, PublicFault)],
            limits=self._limits.limits(),
            unread_kinds=frozenset(kind for kind, informer in self._workloads.items() if not informer.served),
        )
        return with_resolved_pods(snapshot)

    def inventory(self, name: str) -> tuple[Inventory, Application]:
        """Return an application's inventory, and the `Application` that is built from the inventory.

        The returned inventory can omit objects that are stored in additional ConfigMaps. The `Application`
        lists all the objects. For a lost inventory, its last known content or its backup is used.
        """
        state: dict[str, Any] = {key: value for (_, key), value in self._state.items.items()}
        config_map = state.get(INVENTORY_PREFIX + name)
        known = self._memory.get(INVENTORY_PREFIX + name)
        is_intact = (
            config_map is not None
            and all(part in state for part in all_part_names(config_map))
            and (known is None or stamp_of(config_map).continues(known.stamp))
        )
        source = (
            known if known and not is_intact else config_map or state[BACKUP_PREFIX + INVENTORY_PREFIX + name]
        )
        if name not in self._applications or self._applications[name][0] is not source:
            if isinstance(source, Known):
                inventory, application = source.value, Application.of(source.value)
            else:
                try:
                    inventory = decode(Inventory, source, state, self._shards[name])
                except Failure as failure:  # its policies may be the ones that forbid a move
                    raise Failure(
                        "state", f"no pod is moved, because an inventory cannot be read: {failure}"
                    ) from None
                application = Application.of(inventory, self._shards[name].entries)
            self._applications[name] = source, inventory, application
        return self._applications[name][1:]

    def _current_pods(self) -> PodIndex:
        changes = self._pods.changes()
        if changes is None:
            self._pod_index = PodIndex().with_changes((), list(self._pods.items.values()))
        elif any(changes):
            self._pod_index = self._pod_index.with_changes(*changes)
        return self._pod_index


def _report_informers(client: Client, *, is_optional: bool) -> list[Informer[ParsedBySource]]:
    """Return the informers that the health sources need.

    Health sources that watch the same objects share one informer.
    """
    readers: dict[tuple[Resource, str, bool], list[HealthSource]] = defaultdict(list)
    for source in HEALTH_SOURCES:
        for watch in source.watches:
            if watch.is_optional == is_optional:
                readers[watch.resource, watch.namespace, watch.is_custom_resource].append(source)
    return [
        Informer(client, resource, partial(_parse_report, sources), namespace=namespace, optional=optional)
        for (resource, namespace, optional), sources in readers.items()
    ]


def _parse_report(sources: Sequence[HealthSource], body: Json) -> ParsedBySource | None:
    parsed = {source.name: source.parse_object(body) for source in sources}
    return {name: value for name, value in parsed.items() if value is not None} or None


def _parse_state(body: Json) -> Json | PublicFault | str | None:
    """Parse a ConfigMap in the namespace where the reconciler stores its state.

    For the ledger or its backup, return the resourceVersion. For a public fault, return the `PublicFault`.
    For an inventory, its parts or its backup, return the ConfigMap unchanged. Otherwise, return None.
    """
    name = body["metadata"]["name"]
    if name in _LEDGER_NAMES:
        return str(body["metadata"]["resourceVersion"])
    if name.startswith(MESSAGE_PREFIX):
        return public_faults.read(body)
    return (
        body if name.startswith((INVENTORY_PREFIX, PART_PREFIX, BACKUP_PREFIX + INVENTORY_PREFIX)) else None
    )


def _fault_handling_labels(pod_group: Json) -> Mapping[str, str] | None:
    """Return those labels of a PodGroup that decide which component moves the pods after a fault."""
    keys = {vendor.FAULT_SCHEDULING, *(label for label, _, _ in vendor.SELF_RECOVERY)}
    return {key: value for key, value in labels_of(pod_group).items() if key in keys} or None


def _daemon_set_with_rollout(body: Json) -> Workload | None:
    return Workload.of(body) if RolloutState.of(body) else None
