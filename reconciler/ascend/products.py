"""The servers and cards that a NodePool can name."""

from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.ascend import labels


@dataclass(frozen=True)
class Product:
    chip_type: str
    chips_per_node: int | None  # None for cards: it depends on how many the server holds
    ring_controller: str
    extra_labels: Mapping[str, str]

    @property
    def resource(self) -> str:
        return labels.RESOURCE_PREFIX + self.chip_type

    @property
    def node_labels(self) -> dict[str, str]:
        return {**labels.WORKER, labels.ACCELERATOR: f"huawei-{self.chip_type}", **self.extra_labels}


PRODUCTS = {
    "atlas-300i": Product("Ascend310", None, "ascend-310", {}),
    "atlas-300i-duo": Product("Ascend310P", None, "ascend-310P", {}),
    "atlas-800i-a2": Product(
        "Ascend910",
        8,
        "ascend-910b",
        {labels.ACCELERATOR_TYPE: "module-910b-8", labels.SERVER_USAGE: "infer"},
    ),
}
