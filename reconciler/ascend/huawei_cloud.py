"""Parses what Huawei Cloud (CCE and ModelArts) writes about Ascend chips on Nodes and Pods.

These formats are known only from third parties, so anything unexpected is rejected.
"""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from reconciler.ascend.labels import RESOURCE_PREFIX
from reconciler.ascend.report_format import PARSE_ERRORS
from reconciler.core.objects import Json, annotations_of, labels_of

# The conditions that report an NPU problem when they are True. Some other NT_ conditions are always True.
NETWORK_CONDITION = "NT_NPU_NET"
DEVICE_CONDITIONS = ("NT_NPU_DEVICE", "NT_NPU_CARD_LOSE", "NT_NPU_ECC_COUNT", "NT_NPU_OTHER")

_GENERAL_STATUS = RESOURCE_PREFIX + "ascend-status"
_MASK = re.compile(r"(0[xX])?[0-9a-fA-F]{16}")
_ALL_ONES = 2**64 - 1


class ChipStatus(NamedTuple):
    """The numbers of a node's faulty chips, or why they are unknown."""

    faulty: tuple[int, ...] = ()
    problem: str = ""


def parse_status(node: Json, resource: str, chips: int) -> ChipStatus | None:
    """Read the status mask of a Node that has `chips` chips. Return None if the Node has no mask.

    The mask has a bit set for each faulty chip, and for each chip number that the node does not have.
    """
    found = [
        (key, metadata[key])
        for metadata in (annotations_of(node), labels_of(node))
        for key in (f"{resource}-status", _GENERAL_STATUS)
        if key in metadata
    ]
    if not found:
        return None
    name = f"the node's {found[0][0]}"
    if not all(_MASK.fullmatch(value) for _, value in found):
        return ChipStatus(problem=f"{name} is not a hexadecimal mask of 64 bits")
    mask, *others = {int(value, 16) for _, value in found}
    if others:
        return ChipStatus(problem=f"{name} disagrees with another status mask on the node")
    if mask == _ALL_ONES:
        return ChipStatus(problem=f"{name} says that no chip has been reported yet")
    if mask >> chips != _ALL_ONES >> chips:
        return ChipStatus(problem=f"{name} lists other chips than the {chips} in the node's capacity")
    return ChipStatus(tuple(number for number in range(chips) if mask >> number & 1))


def chips_of_pod(annotations: Mapping[str, str], resource: str, requested: int) -> tuple[str, ...]:
    """Return the chips in a pod's annotation, or nothing unless it lists as many as the pod requests."""
    chip_type = resource.removeprefix(RESOURCE_PREFIX)
    try:
        devices = json.loads(annotations[f"cce.kubectl.kubernetes.io/{chip_type}-configuration"])["devices"]
        numbers = {int(device["device_id"], 10) for device in devices}
    except PARSE_ERRORS:
        return ()
    is_valid = len(numbers) == requested and numbers <= set(range(64))
    return tuple(f"{chip_type}-{number}" for number in sorted(numbers)) if is_valid else ()
