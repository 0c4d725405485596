"""What the simulated schedulers share: Kubernetes' own checks of a node, and the binding of pods."""

import copy
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from reconciler.core.objects import Json, annotations_of, dig, labels_of
from reconciler.core.pod_spec import requests_of
from reconciler.core.quantities import amounts
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.cluster_cache import ClusterCache
from reconciler.scheduling.predicates import (
    anti_affinity_terms,
    has_untolerated_taint,
    matches_node_affinity,
    matches_selector,
)


class PodBinder:
    """Binds pods to nodes, and remembers each binding until the cache shows it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._bound: dict[str, Json] = {}  # by UID

    def unfinished_pods(self, cache: ClusterCache) -> list[Json]:
        """Return the pods that have not finished, with the bindings that the cache does not show yet."""
        pods = [pod for pod in cache.pods.items.values() if not helpers.is_finished(pod)]
        unbound = {pod["metadata"]["uid"] for pod in pods if not pod["spec"].get("nodeName")}
        self._bound = {uid: pod for uid, pod in self._bound.items() if uid in unbound}
        return [self._bound.get(pod["metadata"]["uid"], pod) for pod in pods]

    async def bind(self, pod: Json, node: str, annotations: Mapping[str, str]) -> Json:
        """Bind a pod to a node and add annotations to it. Return the pod as it is then."""
        await self._client.bind(helpers.object_reference(pod) | {"annotations": annotations}, node)
        bound = self._bound[pod["metadata"]["uid"]] = as_bound(pod, node, annotations)
        return bound


def as_bound(pod: Json, node: str, annotations: Mapping[str, str]) -> Json:
    """Return a copy of a pod that is bound to `node` and has `annotations` added."""
    bound = copy.deepcopy(pod)
    bound["spec"]["nodeName"] = node
    bound["metadata"]["annotations"] = {**annotations_of(pod), **annotations}
    return bound


def oldest_first(pods: Iterable[Json]) -> list[Json]:
    return sorted(pods, key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))


def fits_node(pod: Json, node: Json, others: Sequence[Json], ignored: Collection[str] = ()) -> bool:
    """Return whether a pod may run on a node beside `others`. The resources in `ignored` are not counted."""
    spec = pod["spec"]
    affinity = spec.get("affinity") or {}
    free = Counter(amounts(dig(node, "status", "allocatable")))
    for other in others:
        free.subtract(requests_of(other["spec"]))
    return not (
        dig(node, "spec", "unschedulable")
        or has_untolerated_taint(dig(node, "spec", "taints") or (), spec.get("tolerations") or ())
        or not matches_node_affinity(
            node["metadata"]["name"], labels_of(node), spec.get("nodeSelector") or {}, affinity
        )
        or any(
            matches_selector(term.get("labelSelector"), labels_of(other))
            for term in anti_affinity_terms(affinity)
            for other in others
        )
        or any(free[name] < amount for name, amount in requests_of(spec).items() if name not in ignored)
    )
