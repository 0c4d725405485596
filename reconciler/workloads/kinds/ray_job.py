"""KubeRay's RayJob, which runs one job on a RayCluster of its own, or on an existing one."""

from collections.abc import Collection, Iterator, Mapping

from reconciler.core.objects import FieldPath, Json, Key, dig
from reconciler.core.resources import Resource
from reconciler.workloads.health import Health, number_at
from reconciler.workloads.kind import SUSPENDED, EvictionCost, EvictionRule, PodSet, RetryLimit
from reconciler.workloads.kinds.ray_cluster import CLUSTER, NODE_TYPE, RayClusterKind, cluster_health

_FAILED = ("Failed", "ValidationFailed")
_DEFAULT_SUBMITTER = {
    "spec": {"containers": [{"resources": {"requests": {"cpu": "500m", "memory": "200Mi"}}}]}
}


class RayJobKind(RayClusterKind):
    """Describes a RayJob: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource("ray.io/v1", "RayJob", "rayjobs")
    includes_owned_workloads = True
    completion_reason = "Complete"
    cluster_spec = ("spec", "rayClusterSpec")
    _entrypoint = ("spec", "entrypoint")

    def pod_sets(self, body: Json) -> Iterator[PodSet]:
        if not dig(body, "spec", "clusterSelector"):
            yield from super().pod_sets(body)
        if dig(body, "spec", "submissionMode") in (None, "K8sJobMode"):
            path = ("spec", "submitterPodTemplate")
            yield PodSet(path, 1, role="submitter", template=dig(body, *path) or _DEFAULT_SUBMITTER)

    def autoscaled_fields(self, body: Json) -> Iterator[FieldPath]:
        yield from ()  # the autoscaler edits the RayCluster

    def health(self, live: Json) -> Health:
        status = _status(live)
        if status in _FAILED or (dig(live, "status", "jobStatus") == "FAILED" and status == "Complete"):
            return Health("failed", str(dig(live, "status", "message") or status))
        if status == "Complete":
            return Health("healthy", self.completion_reason)
        if self.is_suspended(live):
            return SUSPENDED
        if status in ("Running", "Waiting"):
            return cluster_health(dig(live, "status", "rayClusterStatus"))
        return Health("progressing", f"the job is {status or 'not started'}")

    def has_finished(self, live: Json) -> bool:
        return _status(live) in ("Complete", *_FAILED)

    def eviction_rules(self, live: Json) -> Iterator[EvictionRule]:
        for rule in super().eviction_rules(live):
            yield rule._replace(selector={NODE_TYPE: "worker", **rule.selector})
        yield EvictionRule(fatal_reason="the job fails if it loses its head pod or its submitter")

    def runs_on(self, live: Json) -> Key | None:
        name = dig(live, "spec", "clusterSelector", CLUSTER)
        if not isinstance(name, str) or self.has_finished(live):
            return None
        return Key.of(live)._replace(kind=RayClusterKind.resource.kind, name=name)

    def is_evictable_unread(self, pod_labels: Mapping[str, str]) -> bool:
        return False

    def eviction_cost(self, live: Json) -> EvictionCost:
        # Only the job's program knows whether it survives the loss of a worker, so assume that it does not.
        limit, used = number_at(live, "spec", "backoffLimit"), number_at(live, "status", "failed")
        return EvictionCost(retry_limit=RetryLimit("backoffLimit", limit, used, counts_terminating_pods=True))

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return False


def _status(live: Json) -> str:
    return str(dig(live, "status", "jobDeploymentStatus") or "")
