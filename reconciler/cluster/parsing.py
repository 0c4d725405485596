"""Parses Node and Pod objects, and lets every health source add information to the result."""

from dataclasses import replace

from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.registry import HEALTH_SOURCES
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json, dig


def parse_node(body: Json) -> Node:
    """Convert a Kubernetes Node object into a `Node`, with the information from all health sources."""
    node = Node.of(body)
    for source in HEALTH_SOURCES:
        node = source.parse_node(body, node)
    return node


def is_renewal(old: Node, new: Node) -> bool:
    """Return whether a Node has changed only in the date of a health report that was still fresh."""
    return any(source.is_renewal(old, new) for source in HEALTH_SOURCES)


def parse_pod(body: Json) -> Pod | None:
    """Convert a Kubernetes Pod object into a `Pod`. Return None if the pod has finished."""
    if dig(body, "status", "phase") in ("Succeeded", "Failed"):
        return None
    pod = Pod.of(body)
    for source in HEALTH_SOURCES:
        pod = source.parse_pod(body, pod)
    return pod


def with_resolved_pods(cluster: Cluster) -> Cluster:
    """Return the cluster snapshot, with the chips filled in for the pods whose chips were unknown.

    Some Pod objects do not name the chips that the pod uses. The health sources find those chips in the
    health report of the pod's node.
    """
    resolved = {pod.uid: pod for source in HEALTH_SOURCES for pod in source.resolve_pods(cluster)}
    if not resolved:
        return cluster
    return replace(cluster, pods=[resolved.get(pod.uid, pod) for pod in cluster.pods])
