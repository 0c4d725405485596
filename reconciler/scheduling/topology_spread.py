"""Finds the zones or nodes that a pod's topology spread constraints allow.

Only constraints with `whenUnsatisfiable: DoNotSchedule` are checked.
"""

from collections import Counter
from collections.abc import Collection

from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json
from reconciler.scheduling.predicates import has_untolerated_taint, matches_node_affinity, matches_selector


def counts_pod(pod: Pod, constraint: Json, other: Pod) -> bool:
    """Return whether a topology spread constraint of `pod` includes the pod `other` in its counts."""
    keys = (key for key in constraint.get("matchLabelKeys") or () if key in pod.labels)
    return (
        other.namespace == pod.namespace
        and matches_selector(constraint.get("labelSelector"), other.labels)
        and all(other.labels.get(key) == pod.labels[key] for key in keys)
    )


def allowed_nodes(cluster: Cluster, pod: Pod, constraint: Json, leaving: Collection[str]) -> list[Json]:
    """Return node selector terms for the zones or nodes in which `pod` would not violate `maxSkew`.

    `leaving` has the UIDs of pods that are about to be evicted. Those pods are not counted.
    """
    key = constraint["topologyKey"]
    domain_of = {
        name: node.labels[key]
        for name, node in cluster.nodes.items()
        if all(other["topologyKey"] in node.labels for other in pod.spread_constraints)
        and (
            constraint.get("nodeAffinityPolicy") == "Ignore"
            or matches_node_affinity(name, node.labels, pod.node_selector, pod.affinity)
        )
        and not (
            constraint.get("nodeTaintsPolicy") == "Honor"
            and has_untolerated_taint(node.taints, pod.tolerations)
        )
    }
    pods = Counter(dict.fromkeys(domain_of.values(), 0))
    for other in cluster.pods_in(pod.namespace):
        stays = other.node in domain_of and not other.terminating and other.uid not in leaving
        if stays and counts_pod(pod, constraint, other):
            pods[domain_of[other.node]] += 1
    fewest = min(pods.values()) if len(pods) >= (constraint.get("minDomains") or 1) else 0
    added = 1 if counts_pod(pod, constraint, pod) else 0
    allowed = sorted(domain for domain in pods if pods[domain] + added - fewest <= constraint["maxSkew"])
    return [{"matchExpressions": [{"key": key, "operator": "In", "values": allowed}]}]
