"""Whether the scheduler already avoids a faulted chip. Until it does, a replacement can land on it."""

from collections.abc import Collection

from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import resource_of
from reconciler.faults.cluster import Cluster, Node, Pod
from reconciler.faults.health import Health
from reconciler.spec.objects import Json


def volcano_sees(cluster: Cluster, pod: Pod, chips: Collection[str]) -> bool:
    """With ClusterD, Volcano reads the aggregate, which holds a fault back while a job may heal itself."""
    return cluster.aggregate is None or cluster.aggregate.get(pod.node, frozenset()).issuperset(chips)


def still_open(cluster: Cluster, pod: Pod, chips: Collection[str], health: Health) -> str | None:
    """Why new pods could still be placed on these chips; None once they cannot."""
    if pod.scheduler == vendor.VOLCANO and cluster.aggregate is not None:
        return None if volcano_sees(cluster, pod, chips) else "ClusterD does not list the chip as unhealthy"
    node = cluster.nodes[pod.node]
    if _repels(node, pod):
        return None
    for resource in sorted({resource_of(chip) for chip in chips}):
        # A count cannot say which chip it left out, so it has to account for all of them.
        unhealthy = sum(resource_of(chip) == resource for chip in health.unhealthy)
        if (
            resource not in node.capacity
            or node.allocatable.get(resource, 0) > node.capacity[resource] - unhealthy
        ):
            return f"the allocatable {resource} of {node.name} has not dropped"
    return None


def _repels(node: Node, pod: Pod) -> bool:
    return any(
        taint["effect"] in ("NoSchedule", "NoExecute")
        and not any(_tolerates(each, taint) for each in pod.tolerations)
        for taint in node.taints
    )


def _tolerates(toleration: Json, taint: Json) -> bool:
    return (
        toleration.get("effect") in (None, "", taint["effect"])
        and toleration.get("key") in (None, "", taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )
