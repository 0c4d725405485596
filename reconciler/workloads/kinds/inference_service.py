"""The services of KServe and OME, which run a model as Deployments, LeaderWorkerSets or RayClusters.

Their pod templates are completed from serving runtimes, so the workloads that they create are read instead.
"""

from collections.abc import Iterable

from reconciler.core.objects import Json
from reconciler.core.resources import Resource
from reconciler.workloads.kind import EvictionRule, PodSet, WorkloadKind
from reconciler.workloads.kinds.ray_cluster import CLUSTER

_GENERATION = "isvc.generation"  # KServe sets this label only on the pods of a predictor with `workerSpec`


class _ServiceKind(WorkloadKind):
    starts_independent_workloads = True
    replaces_pods = False
    is_counted = False
    updates_observed_generation = False  # the field is copied from one of the workloads that it creates

    def pod_sets(self, body: Json) -> Iterable[PodSet]:
        return ()


class KServeServiceKind(_ServiceKind):
    """Describes KServe's InferenceService. On several nodes, its head and its workers are two Deployments."""

    resource = Resource("serving.kserve.io/v1beta1", "InferenceService", "inferenceservices")
    rules_for_owned_pods = (
        EvictionRule(
            ("serving.kserve.io/inferenceservice", "component", _GENERATION), selector={_GENERATION: None}
        ),
    )


class KServeLLMServiceKind(_ServiceKind):
    """Describes KServe's LLMInferenceService. On several nodes, it uses LeaderWorkerSets."""

    resource = Resource("serving.kserve.io/v1alpha2", "LLMInferenceService", "llminferenceservices")
    updates_observed_generation = True


class OMEServiceKind(_ServiceKind):
    """Describes OME's InferenceService. On several nodes, a replica is a group or a whole RayCluster."""

    resource = Resource("ome.io/v1beta1", "InferenceService", "inferenceservices")
    rules_for_owned_pods = (EvictionRule((CLUSTER,), selector={CLUSTER: None}),)
