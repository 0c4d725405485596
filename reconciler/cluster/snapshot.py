"""The cluster as fault handling sees it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from reconciler.api.kinds import NodePool
from reconciler.cluster.applications import Application
from reconciler.cluster.effective_policy import ChipRules, SafetyLimits
from reconciler.cluster.limits import Limits
from reconciler.cluster.nodes import Node
from reconciler.cluster.pod_index import PodIndex
from reconciler.cluster.pods import Pod
from reconciler.core.objects import Json, Key, dig
from reconciler.state.ledger import PublicFault
from reconciler.workloads.live import Workload
from reconciler.workloads.owner import Owner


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
    reports: Mapping[str, Any]  # what each health source has collected, by its name
    pods: Collection[Pod]
    workloads: Mapping[str, Workload]  # by UID
    scopes: Mapping[str, Application]  # by name
    pod_groups: Mapping[tuple[str, str], Mapping[str, str]] = field(default_factory=dict)  # their labels
    budgets: Sequence[DisruptionBudget] = ()
    messages: Sequence[PublicFault] = ()  # those of ours that are in the cluster
    limits: Limits = field(default_factory=Limits)

    @cached_property
    def brakes(self) -> SafetyLimits:
        return SafetyLimits.of(self.scopes)

    @cached_property
    def chip_rules(self) -> ChipRules:
        return ChipRules.of(self.scopes)

    @cached_property
    def maintained(self) -> Mapping[str, str]:
        return {node: rule for scope in self.scopes.values() for node, rule in scope.maintained.items()}

    @property
    def pod_by_uid(self) -> Mapping[str, Pod]:
        return self._index.by_uid

    def pool_of(self, node: str) -> NodePool | None:
        return self._pools.get(node)

    def pods_on(self, node: str) -> Sequence[Pod]:
        """With no name, the pods that wait for a node."""
        return self._index.by_node.get(node, ())

    def pods_in(self, namespace: str) -> Sequence[Pod]:
        return [pod for pods in self._lineages.get(namespace, ()) for pod in pods]

    def replicas_of(self, namespace: str, workload_uid: str) -> Sequence[Pod]:
        if namespace not in self._replicas:
            self._replicas[namespace] = defaultdict(tuple)
            for pods in self._lineages.get(namespace, ()):
                if workload := self.workload_of(pods[0]):
                    self._replicas[namespace][workload.uid] += pods
        return self._replicas[namespace].get(workload_uid, ())

    def workload_of(self, pod: Pod) -> Workload | None:
        """Return the workload that a pod belongs to, such as the Deployment above its ReplicaSet."""
        if pod.owner is None:
            return None
        if key := pod.labelled_workload:
            return self._workloads_by_key.get(key) or Workload(key, str(key), observed=False)
        workload = self._look_up(pod.owner)
        if workload.owner and workload.kind and workload.kind.defers_to_owner:
            return self._look_up(workload.owner)
        return workload

    def _look_up(self, owner: Owner) -> Workload:
        return self.workloads.get(owner.uid) or Workload(
            owner.key, owner.uid, owner.api_version, observed=False
        )

    @cached_property
    def _workloads_by_key(self) -> Mapping[Key, Workload]:
        return {workload.key: workload for workload in self.workloads.values()}

    @cached_property
    def _replicas(self) -> dict[str, dict[str, tuple[Pod, ...]]]:
        return {}

    @cached_property
    def _pools(self) -> Mapping[str, NodePool]:
        pools: dict[str, NodePool] = {}
        for scope in reversed(list(self.scopes.values())):
            pools |= scope.pool_of
        return pools

    @cached_property
    def _index(self) -> PodIndex:
        return self.pods if isinstance(self.pods, PodIndex) else PodIndex().changed((), self.pods)

    @cached_property
    def _lineages(self) -> Mapping[str, list[tuple[Pod, ...]]]:
        """By namespace."""
        lineages = defaultdict(list)
        for (namespace, _, _), pods in self._index.by_lineage.items():
            lineages[namespace].append(pods)
        return lineages
