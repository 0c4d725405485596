"""Computes the state of each chip of a node, such as `healthy` or `isolated`.

The `status` command shows these states, and the scheduling checks use them.
"""

from collections.abc import Collection, Iterable
from typing import Literal

from reconciler.api.node_pool import NodePool
from reconciler.cluster.node_health import NodeHealth
from reconciler.cluster.nodes import Node, chip_names
from reconciler.cluster.pods import Pod

ChipState = Literal["healthy", "unhealthy", "isolated", "degraded", "resetting", "unknown"]


def chip_states(
    node: Node, pool: NodePool | None, health: NodeHealth, pods: Iterable[Pod], isolated: Collection[str]
) -> dict[str, ChipState]:
    """Return the state of each chip of a node, sorted by chip.

    `isolated` has the names of the chips that the reconciler has isolated.
    """
    seen = {
        *(fault.chip for fault in health.faults),
        *(chip for pod in pods for chip in pod.chips),
        *isolated,
    }
    return {chip: _state(chip, health, chip in isolated) for chip in chip_names(node, pool, seen - {""})}


def _state(chip: str, health: NodeHealth, is_isolated: bool) -> ChipState:
    faults = health.of_chips([chip]) if health.faults else []
    if any(fault.is_fatal for fault in faults):
        return "unhealthy"
    if any(fault.effect == "resetting" for fault in faults):
        return "resetting"
    if is_isolated:
        return "isolated"
    if any(fault.effect != "notice" for fault in faults):
        return "degraded"
    return "healthy" if health.state == "monitored" else "unknown"
