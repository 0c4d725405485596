"""Determines which chips of a node are reset together when the Device Plugin resets one chip (a hot reset).

No API reports these groups, so the groups are derived from the chip type and the node's labels.
"""

from collections.abc import Collection, Mapping

from reconciler.ascend import labels
from reconciler.ascend.chips import chip_id

_WHOLE_NODE = 64
_BY_ACCELERATOR_TYPE = {"module-a3": 4, "module-910b": _WHOLE_NODE, "card": 1}


def is_duo(node_labels: Mapping[str, str]) -> bool:
    """Return whether the node has Atlas 300I Duo cards, which have two chips each."""
    return labels.DUO_CARD.items() <= node_labels.items()


def group_size(chip: str, node_labels: Mapping[str, str]) -> int:
    """Return how many chips of the node are reset together with `chip`, including `chip` itself."""
    if not chip.startswith("Ascend910-"):  # an Ascend 950 is reset alone, even in a server or a super pod
        return 2 if is_duo(node_labels) else 1
    accelerator_type = node_labels.get(labels.ACCELERATOR_TYPE, "")
    return next(
        (size for prefix, size in _BY_ACCELERATOR_TYPE.items() if accelerator_type.startswith(prefix)), 4
    )


def reset_group(chip: str, chips: Collection[str], size: int) -> list[str]:
    """Return the group of chips that are reset together with `chip`, including `chip` itself.

    The other members are taken from `chips`. A group is assumed to be `size` chips with consecutive ids. The
    vendor's scheduler makes the same assumption.
    """
    return sorted(
        {chip, *(other for other in chips if chip_id(other) // size == chip_id(chip) // size)}, key=chip_id
    )
