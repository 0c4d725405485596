"""The Kubernetes API resources that the reconciler uses, and the URL paths of those resources."""

from typing import NamedTuple
from urllib.parse import quote


class Resource(NamedTuple):
    """A kind in the Kubernetes API, with the details that are needed to build request URLs."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        """Return the URL path of the object `name`. Without `name`, return the path for listing objects."""
        scope = ["namespaces", namespace] if namespace and self.namespaced else []
        steps = [*scope, self.plural, name, subresource]
        return "/".join([api_root(self.api_version), *(quote(step, safe="") for step in steps if step)])


def api_root(api_version: str) -> str:
    """Return the URL path under which an API version is served."""
    return f"/apis/{quote(api_version)}" if "/" in api_version else f"/api/{quote(api_version)}"


CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
NODES = Resource("v1", "Node", "nodes", namespaced=False)
PODS = Resource("v1", "Pod", "pods")
CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
SECRETS = Resource("v1", "Secret", "secrets")
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
EVENTS = Resource("v1", "Event", "events")
JOBS = Resource("batch/v1", "Job", "jobs")
DISRUPTION_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
VCJOBS = Resource("batch.volcano.sh/v1alpha1", "Job", "jobs")
POD_GROUPS = Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
QUEUES = Resource("scheduling.volcano.sh/v1beta1", "Queue", "queues", namespaced=False)
CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False)
AUTOSCALERS = Resource("autoscaling/v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
STORAGE_CLASSES = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)
ACJOBS = Resource("mindxdl.gitee.com/v1", "AscendJob", "ascendjobs")

# Every kind of the API version `v1`. They are the same in all supported releases, and no CRD can add one.
CORE_RESOURCES = (
    *(CLAIMS, CONFIG_MAPS, EVENTS, NAMESPACES, NODES, PODS, QUOTAS, SECRETS, SERVICE_ACCOUNTS, VOLUMES),
    Resource("v1", "Binding", "bindings"),
    Resource("v1", "ComponentStatus", "componentstatuses", namespaced=False),
    Resource("v1", "Endpoints", "endpoints"),
    Resource("v1", "LimitRange", "limitranges"),
    Resource("v1", "PodTemplate", "podtemplates"),
    Resource("v1", "ReplicationController", "replicationcontrollers"),
    Resource("v1", "Service", "services"),
)
