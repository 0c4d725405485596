"""Finds the nodes that can mount a pod's volumes."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from reconciler.cluster.limits import ClaimName, Limits, Volume
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.core.objects import Json
from reconciler.scheduling.predicates import matches_node_terms


class VolumeConstraints(NamedTuple):
    """How a pod's volumes limit where the pod can run."""

    node_terms: list[list[Json]]  # the node affinity of each volume
    unchecked: list[str]  # a description of each PersistentVolumeClaim whose effect is unknown


def volume_constraints(
    pod: Pod, limits: Limits, nodes: Iterable[Node], has_other_user: Callable[[ClaimName], bool]
) -> VolumeConstraints:
    """Return how a pod's volumes limit where the pod can run.

    `has_other_user` says whether another pod needs a claim at the same time, which may tie it to one node.
    """
    constraints = VolumeConstraints([], [])
    for claim in ((pod.namespace, name) for name in pod.claims):
        volume = limits.volumes.get(claim)
        problem = ""
        if volume is None and limits.are_volumes_unread:
            problem = (
                "the reconciler has no permission to read "
                "(to grant the permission, apply the output of `reconciler install` again)"
            )
        elif volume is None:
            problem = "is not bound or is being deleted" if pod.node else "is not known to be bound"
        elif not volume.is_shared and has_other_user(claim):
            if volume.is_for_one_pod:
                problem = "another pod uses and only one pod can mount"
            elif not _is_local(volume, nodes):
                problem = "another pod uses and only one node can mount"
        if problem:
            constraints.unchecked.append(f"PersistentVolumeClaim {'/'.join(claim)}, which {problem}")
        if volume and volume.node_terms is not None:
            constraints.node_terms.append(volume.node_terms)
    return constraints


def works_on_several_nodes(users: Iterable[Pod]) -> bool:
    """Return whether a claim's pods prove that its driver, such as NFS, does not enforce the access mode."""
    return len({user.node for user in users if user.ready}) > 1


def _is_local(volume: Volume, nodes: Iterable[Node]) -> bool:
    """Return whether a volume's node affinity brings all its pods to the same node."""
    terms = volume.node_terms
    return terms is not None and sum(matches_node_terms(node.name, node.labels, terms) for node in nodes) < 2
