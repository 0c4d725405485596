"""The services of KServe and OME, which run a model as Deployments, LeaderWorkerSets or RayClusters.

Their pod templates are completed from serving runtimes, so the workloads that they create are read instead.
"""

from collections.abc import Iterable, Iterator

from reconciler.core.objects import Json, Key, dig, items_of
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

    def _runtimes(self, body: Json, name: object) -> tuple[Key, ...]:
        """Return the serving runtimes that a name can mean, or none if the controller chooses the runtime."""
        if not name:
            return ()
        key = Key.of(body)
        return (
            Key(key.group, "ServingRuntime", key.namespace, str(name)),
            Key(key.group, "ClusterServingRuntime", "", str(name)),
        )


class KServeServiceKind(_ServiceKind):
    """Describes KServe's InferenceService. On several nodes, its head and its workers are two Deployments."""

    resource = Resource("serving.kserve.io/v1beta1", "InferenceService", "inferenceservices")
    rules_for_owned_pods = (
        EvictionRule(
            ("serving.kserve.io/inferenceservice", "component", _GENERATION), selector={_GENERATION: None}
        ),
    )

    def external_templates(self, body: Json) -> Iterator[tuple[Key, ...]]:
        predictor = dig(body, "spec", "predictor")
        if dig(predictor, "model") or not dig(predictor, "containers"):  # a custom predictor has no runtime
            yield self._runtimes(body, dig(predictor, "model", "runtime"))


class KServeLLMServiceKind(_ServiceKind):
    """Describes KServe's LLMInferenceService. On several nodes, it uses LeaderWorkerSets."""

    resource = Resource("serving.kserve.io/v1alpha2", "LLMInferenceService", "llminferenceservices")
    updates_observed_generation = True

    def external_templates(self, body: Json) -> Iterator[tuple[Key, ...]]:
        key = Key.of(body)
        for _, base in items_of(dig(body, "spec", "baseRefs")):
            # KServe looks in the service's namespace, and then in its own.
            yield tuple(
                Key(key.group, "LLMInferenceServiceConfig", namespace, str(base.get("name")))
                for namespace in (key.namespace, "kserve")
            )


class OMEServiceKind(_ServiceKind):
    """Describes OME's InferenceService. On several nodes, a replica is a group or a whole RayCluster."""

    resource = Resource("ome.io/v1beta1", "InferenceService", "inferenceservices")
    rules_for_owned_pods = (EvictionRule((CLUSTER,), selector={CLUSTER: None}),)

    def external_templates(self, body: Json) -> Iterator[tuple[Key, ...]]:
        yield self._runtimes(body, dig(body, "spec", "runtime", "name"))
        overrides = (dig(body, "spec", part, "acceleratorOverride") for part in ("engine", "decoder"))
        if dig(body, "spec", "acceleratorSelector") or any(overrides):  # an AcceleratorClass adds resources
            yield ()
