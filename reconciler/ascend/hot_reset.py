"""Which chips a hot reset takes down together. No API says so, and it follows from the product."""

from collections.abc import Collection, Mapping

from reconciler.ascend import labels
from reconciler.ascend.chips import chip_id

_WHOLE_NODE = 64
_BY_ACCELERATOR_TYPE = {"module-a3": 4, "module-910b": _WHOLE_NODE, "card": 1}


def is_duo(node_labels: Mapping[str, str]) -> bool:
    return labels.DUO_CARD.items() <= node_labels.items()


def group_size(chip: str, node_labels: Mapping[str, str]) -> int:
    if not chip.startswith("Ascend910-"):
        return 2 if is_duo(node_labels) else 1
    kind = node_labels.get(labels.ACCELERATOR_TYPE, "")
    return next((size for prefix, size in _BY_ACCELERATOR_TYPE.items() if kind.startswith(prefix)), 4)


def reset_group(chip: str, chips: Collection[str], size: int) -> list[str]:
    """Groups are taken to be runs of ids, as the vendor's scheduler takes them."""
    return sorted(
        {chip, *(each for each in chips if chip_id(each) // size == chip_id(chip) // size)}, key=chip_id
    )
