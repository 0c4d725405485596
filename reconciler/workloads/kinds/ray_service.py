"""KubeRay's RayService, which serves from one RayCluster, and starts a second one for an upgrade."""

from collections.abc import Collection, Iterator, Mapping

from reconciler.core.objects import FieldPath, Json, condition, dig
from reconciler.core.resources import Resource
from reconciler.workloads.health import Health, is_condition_true, workload_health
from reconciler.workloads.kind import SUSPENDED
from reconciler.workloads.kinds.ray_cluster import CLUSTER, RayClusterKind
from reconciler.workloads.updates import RollingUpdate

_STRATEGY = ("spec", "upgradeStrategy")


class RayServiceKind(RayClusterKind):
    """Describes a RayService: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource("ray.io/v1", "RayService", "rayservices")
    includes_owned_workloads = True
    cluster_spec = ("spec", "rayClusterConfig")
    _serve_config = ("spec", "serveConfigV2")

    def autoscaled_fields(self, body: Json) -> Iterator[FieldPath]:
        yield from ()  # the autoscaler edits the RayCluster

    def health(self, live: Json) -> Health:
        if self.is_suspended(live):
            return SUSPENDED
        if is_condition_true(live, "UpgradeInProgress"):
            return Health("progressing", "a new RayCluster is starting")
        if not condition(live, "Ready") and dig(live, "status", "serviceStatus") == "Running":
            return Health("healthy", "Running")  # KubeRay before 1.3 sets no conditions
        return workload_health(live, "Ready")

    def is_evictable_unread(self, pod_labels: Mapping[str, str]) -> bool:
        return True  # its RayCluster says all that an eviction depends on

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        # A worker group that is added joins the cluster that exists.
        edits = [path for path in edited if "workerGroupSpecs" not in path[-2:]]
        return dig(body, *_STRATEGY, "type") != "None" and self._needs_new_pods(edits)

    def rolling_update(self, body: Json, replicas: int) -> RollingUpdate | None:
        if dig(body, *_STRATEGY, "type") not in (None, "NewCluster"):
            return None
        fix = "set upgradeStrategy.type to NewClusterWithIncrementalUpgrade"
        return RollingUpdate.all_at_once(replicas, _STRATEGY, fix)

    def pod_selector(self, live: Json) -> dict[str, str]:
        return {CLUSTER: str(dig(live, "status", "activeServiceStatus", "rayClusterName"))}
