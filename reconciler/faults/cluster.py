"""The cluster as fault handling sees it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

from reconciler.ascend.clusterd import Aggregate
from reconciler.ascend.device_info import DeviceInfo
from reconciler.ascend.node_info import NodeInfo
from reconciler.faults import workloads as kinds
from reconciler.faults.nodes import Node
from reconciler.faults.pods import Owner, Pod
from reconciler.faults.scope import Scope
from reconciler.faults.terms import Brakes, ChipRules
from reconciler.faults.workloads import Workload
from reconciler.spec.kinds import NodePool
from reconciler.spec.ledger import PublicFault
from reconciler.spec.objects import LEADER_WORKER_SET, REPLICA_SET, Json, Key, dig


class DisruptionBudget(NamedTuple):
    namespace: str
    name: str
    selector: Json | None
    allowed: int

    @classmethod
    def of(cls, body: Json) -> Self:
        allowed = dig(body, "status", "disruptionsAllowed") or 0
        return cls(
            body["metadata"]["namespace"], body["metadata"]["name"], dig(body, "spec", "selector"), allowed
        )


@dataclass(frozen=True)
class Cluster:
    nodes: Mapping[str, Node]
    reports: Mapping[str, DeviceInfo]  # by node
    aggregate: Aggregate | None  # None without ClusterD
    pods: Sequence[Pod]
    workloads: Mapping[str, Workload]  # by UID
    scopes: Mapping[str, Scope]  # by name
    node_reports: Mapping[str, NodeInfo] = field(default_factory=dict)
    pod_groups: Mapping[tuple[str, str], Mapping[str, str]] = field(default_factory=dict)  # their labels
    budgets: Sequence[DisruptionBudget] = ()
    messages: Sequence[PublicFault] = ()  # those of ours that are in the cluster

    @cached_property
    def brakes(self) -> Brakes:
        return Brakes.of(self.scopes)

    @cached_property
    def chip_rules(self) -> ChipRules:
        return ChipRules.of(self.scopes)

    @cached_property
    def maintained(self) -> Mapping[str, str]:
        return {node: rule for scope in self.scopes.values() for node, rule in scope.maintained.items()}

    @cached_property
    def pod_by_uid(self) -> Mapping[str, Pod]:
        return {pod.uid: pod for pod in self.pods}

    def pool_of(self, node: str) -> NodePool | None:
        return next((scope.pool_of[node] for scope in self.scopes.values() if node in scope.pool_of), None)

    def pods_on(self, node: str) -> Sequence[Pod]:
        """With no name, the pods that wait for a node."""
        return self._pods_by_node.get(node, ())

    def pods_in(self, namespace: str) -> Sequence[Pod]:
        return self._pods_by_namespace.get(namespace, ())

    def replicas_of(self, namespace: str, workload_uid: str) -> Sequence[Pod]:
        if namespace not in self._replicas:
            self._replicas[namespace] = defaultdict(list)
            for pod in self.pods_in(namespace):
                if workload := self.workload_of(pod):
                    self._replicas[namespace][workload.uid].append(pod)
        return self._replicas[namespace].get(workload_uid, ())

    def workload_of(self, pod: Pod) -> Workload | None:
        """The pod's controller, or the Deployment or LeaderWorkerSet above that."""
        if pod.owner is None:
            return None
        if name := pod.labels.get(kinds.LWS_NAME):
            key = Key(*LEADER_WORKER_SET, pod.namespace, name)
            return self._leader_worker_sets.get(key) or Workload(key, str(key), observed=False)
        workload = self._look_up(pod.owner)
        if workload.key.group_kind == REPLICA_SET and workload.owner:
            return self._look_up(workload.owner)
        return workload

    def _look_up(self, owner: Owner) -> Workload:
        return self.workloads.get(owner.uid) or Workload(
            owner.key, owner.uid, owner.api_version, observed=False
        )

    @cached_property
    def _leader_worker_sets(self) -> Mapping[Key, Workload]:
        return {
            each.key: each for each in self.workloads.values() if each.key.group_kind == LEADER_WORKER_SET
        }

    @cached_property
    def _replicas(self) -> dict[str, dict[str, list[Pod]]]:
        return {}

    @cached_property
    def _pods_by_node(self) -> Mapping[str, list[Pod]]:
        pods = defaultdict(list)
        for pod in self.pods:
            pods[pod.node].append(pod)
        return pods

    @cached_property
    def _pods_by_namespace(self) -> Mapping[str, list[Pod]]:
        pods = defaultdict(list)
        for pod in self.pods:
            pods[pod.namespace].append(pod)
        return pods
