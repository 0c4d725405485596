"""KubeRay's RayCluster: one head pod, and groups of workers."""

import re
from collections.abc import Collection, Iterator, Mapping

from reconciler.core.objects import FieldPath, Json, annotations_of, condition, dig, items_of, value_at
from reconciler.core.resources import Resource
from reconciler.workloads.health import Health, is_condition_true, number_at
from reconciler.workloads.kind import SUSPENDED, EvictionRule, PodSet, RayLayout, WorkloadKind, is_under_any

CLUSTER, NODE_TYPE = "ray.io/cluster", "ray.io/node-type"
_GROUP = "ray.io/group"
# A replica that is created again gets a new name, but the same index.
_REPLICA_INDEX = "ray.io/worker-group-replica-index"
_NO_HEAD_RESTART = "ray.io/disable-provisioned-head-restart"
_SERVE = "ray.io/serve"  # KubeRay sets this label on the pods of a RayService
_GENERATED_NAME = re.compile(r".*-[bcdfghjklmnpqrstvwxz2456789]{5}")  # of a RayJob's or RayService's cluster
_NOT_COMPARED = frozenset(
    {
        "replicas",
        "minReplicas",
        "maxReplicas",
        "scaleStrategy",
        "tolerations",
        "schedulingGates",
        "upgradeStrategy",
    }
)


class RayClusterKind(WorkloadKind):
    """Describes a RayCluster: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource("ray.io/v1", "RayCluster", "rayclusters")
    size_fields = ("replicas", "minReplicas", "maxReplicas", "numOfHosts", "suspend", "workerGroupSpecs")
    label_prefixes = ("ray.io/",)
    suspend_path = ("spec", "suspend")
    updates_observed_generation = False  # KubeRay writes the status only if another of its fields changes
    cluster_spec: tuple[str, ...] = ("spec",)  # where the RayCluster's spec is
    _serve_config: FieldPath = ()
    _entrypoint: FieldPath = ()

    def pod_sets(self, body: Json) -> Iterator[PodSet]:
        head = (*self.cluster_spec, "headGroupSpec")
        if dig(body, *head):
            yield PodSet((*head, "template"), 1, role="head", labels={NODE_TYPE: "head"})
        for path, group in self._worker_groups(body):
            name = str(group.get("groupName"))
            yield PodSet(
                (*path, "template"),
                _replicas(group),
                (*path, "replicas"),
                role=f"workers/{name}",
                pods_per_replica=number_at(group, "numOfHosts", default=1),
                labels={NODE_TYPE: "worker", _GROUP: name},
            )

    def ray_layout(self, body: Json) -> RayLayout:
        limits = tuple(_max_replicas(body, pod_set) for pod_set in self.pod_sets(body))
        return RayLayout(self._is_autoscaled(body), limits, self._serve_config, self._entrypoint)

    def autoscaled_fields(self, body: Json) -> Iterator[FieldPath]:
        if self._is_autoscaled(body):
            for name in ("replicas", "scaleStrategy"):
                yield (*self.cluster_spec, "workerGroupSpecs", "*", name)

    def health(self, live: Json) -> Health:
        if self.is_suspended(live):
            return SUSPENDED
        workers = sum(pod_set.pods for pod_set in self.pod_sets(live) if pod_set.role != "head")
        return cluster_health(live.get("status"), workers)

    def eviction_rules(self, live: Json) -> Iterator[EvictionRule]:
        if annotations_of(live).get(_NO_HEAD_RESTART) == "true":
            reason = f"the annotation {_NO_HEAD_RESTART} keeps KubeRay from replacing the head pod"
            yield EvictionRule(fatal_reason=reason, selector={NODE_TYPE: "head"})
        for _, group in self._worker_groups(live):
            if number_at(group, "numOfHosts") > 1:
                yield EvictionRule(
                    (CLUSTER, _GROUP, _REPLICA_INDEX),
                    restarts_group=True,
                    owner_labels=(CLUSTER,),
                    selector={_GROUP: str(group.get("groupName")), _REPLICA_INDEX: None},
                )
        yield EvictionRule(owner_labels=(CLUSTER,))

    def is_evictable_unread(self, pod_labels: Mapping[str, str]) -> bool:
        # A head might not be replaced, and the loss of a worker might fail a RayJob.
        may_be_of_job = _SERVE not in pod_labels and _GENERATED_NAME.fullmatch(pod_labels.get(CLUSTER, ""))
        return pod_labels.get(NODE_TYPE) == "worker" and not may_be_of_job

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        is_recreated = dig(body, "spec", "upgradeStrategy", "type") == "Recreate"
        return is_recreated and self._needs_new_pods(edited)

    def pod_selector(self, live: Json) -> dict[str, str]:
        return {CLUSTER: str(dig(live, "status", "rayClusterName") or live["metadata"]["name"])}

    def _is_autoscaled(self, body: Json) -> bool:
        return dig(body, *self.cluster_spec, "enableInTreeAutoscaling") is True

    def _needs_new_pods(self, edited: Collection[FieldPath]) -> bool:
        """Return whether an edit changes the part of the spec that KubeRay compares for an upgrade."""
        compared = [path for path in edited if _NOT_COMPARED.isdisjoint(path)]
        return is_under_any(compared, self.cluster_spec)

    def _worker_groups(self, body: Json) -> list[tuple[FieldPath, Json]]:
        path = (*self.cluster_spec, "workerGroupSpecs")
        return [((*path, index), group) for index, group in items_of(dig(body, *path))]


def cluster_health(status: object, workers: int = 0) -> Health:
    """Return the health that the status of a RayCluster shows.

    `workers` is the number that the spec asks for, which the status may not show yet.
    """
    holder = {"status": status}
    if condition(holder, "HeadPodReady"):
        is_head_ready = is_condition_true(holder, "HeadPodReady")
    else:  # KubeRay before 1.3 sets no conditions
        is_head_ready = dig(status, "state") == "ready"
    if not is_head_ready:
        return Health("progressing", "the head pod is not Ready")
    # KubeRay before 1.2 does not count the Ready workers, but its state `ready` includes them.
    uncounted = 0 if condition(holder, "HeadPodReady") else number_at(status, "availableWorkerReplicas")
    ready = number_at(status, "readyWorkerReplicas", default=uncounted)
    wanted = max(number_at(status, "desiredWorkerReplicas"), workers)
    return Health("healthy" if ready >= wanted else "progressing", f"{ready} of {wanted} workers are Ready")


def _max_replicas(body: Json, pod_set: PodSet) -> int | None:
    if not pod_set.replicas_path:  # it is not a worker group
        return pod_set.replicas
    limit = value_at(body, (*pod_set.replicas_path[:-1], "maxReplicas"))
    return limit if type(limit) is int else None


def _replicas(group: Json) -> int:
    if group.get("suspend") is True:
        return 0
    wanted = max(number_at(group, "replicas"), number_at(group, "minReplicas"))
    return min(wanted, number_at(group, "maxReplicas", default=wanted))
