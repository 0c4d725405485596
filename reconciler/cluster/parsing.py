"""Parses nodes and pods, with what every health source reads from them."""

from dataclasses import replace

from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.registry import HEALTH_SOURCES
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json, dig


def parse_node(body: Json) -> Node:
    """Return a Node object as decisions read it."""
    node = Node.of(body)
    for source in HEALTH_SOURCES:
        node = source.parse_node(body, node)
    return node


def parse_pod(body: Json) -> Pod | None:
    """Return a Pod object as decisions read it, or None if the pod has finished."""
    if dig(body, "status", "phase") in ("Succeeded", "Failed"):
        return None
    pod = Pod.of(body)
    for source in HEALTH_SOURCES:
        pod = source.parse_pod(body, pod)
    return pod


def with_resolved_pods(cluster: Cluster) -> Cluster:
    """Return the cluster with the chips of those pods filled in whose own objects do not say enough."""
    resolved = {pod.uid: pod for source in HEALTH_SOURCES for pod in source.resolve_pods(cluster)}
    if not resolved:
        return cluster
    return replace(cluster, pods=[resolved.get(pod.uid, pod) for pod in cluster.pods])
