"""Describes what keeps a pod off the nodes, for messages."""

from collections import Counter

from reconciler.core.pod_spec import HOST_PORT_PREFIX
from reconciler.core.wording import count, join_with_and
from reconciler.scheduling.node_capacity import LABELS_DO_NOT_MATCH, NodeCapacity
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import PodRequirements

_TOO_FEW_CHIPS = "too few free chips"


def count_obstacles(placement: Placement, requirements: PodRequirements) -> Counter[str]:
    """Return why no more pods with these requirements fit, with the number of nodes for each reason.

    Nodes whose labels do not match the pod are left out.
    """
    obstacles = Counter(_obstacle_on(node, placement, requirements) for node in placement.nodes)
    del obstacles[LABELS_DO_NOT_MATCH]
    return obstacles


def describe_obstacles(obstacles: Counter[str]) -> str:
    """Return a text such as "anti-affinity on 2 nodes and too little cpu on 1 node"."""
    return join_with_and([f"{name} on {count(nodes, 'node')}" for name, nodes in obstacles.most_common()])


def _obstacle_on(node: NodeCapacity, placement: Placement, requirements: PodRequirements) -> str:
    if reason := node.rejection_reason(requirements):
        return reason
    if requirements.chips and node.free_chips(requirements) < requirements.chips:
        return _TOO_FEW_CHIPS
    room = node.room_for(requirements, guaranteed=False)
    for constraint in placement.constraints(requirements) if room else ():
        if not constraint.may_allow(node) or constraint.name in placement.limiting_constraints(requirements):
            return constraint.name
    if requirements.chips and node.free_chips(requirements) < requirements.chips * (room + 1):
        return _TOO_FEW_CHIPS
    exhausted = [
        name
        for name, amount in requirements.pod.requests.items()
        if name != requirements.resource and node.free[name] < amount * (room + 1)
    ]
    if exhausted:
        is_port = exhausted[0].startswith(HOST_PORT_PREFIX)
        return f"the use of {exhausted[0]}" if is_port else f"too little {exhausted[0]}"
    if requirements.is_one_per_node and room:
        return "anti-affinity"
    return "too few free chips that are connected to each other"
