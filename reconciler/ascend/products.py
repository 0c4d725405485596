"""The Ascend servers and cards that a NodePool can have as its `product`."""

from dataclasses import dataclass
from typing import Literal

from reconciler.ascend import labels

Family = Literal["310", "310P", "910", "A2", "A3"]
CHIP_TYPES = ("Ascend910", "Ascend310P", "Ascend310")


@dataclass(frozen=True)
class Product:
    """One model of Ascend server or card."""

    family: Family
    chips_per_node: int | None = None  # None for cards, because servers have different numbers of cards
    accelerator_type: str = ""
    inference: bool = False
    duo: bool = False

    @property
    def chip_type(self) -> str:
        return f"Ascend{self.family}" if self.family in ("310", "310P") else "Ascend910"

    @property
    def resource(self) -> str:
        """The name of the Kubernetes resource that a pod requests to get this product's chips."""
        return labels.RESOURCE_PREFIX + self.chip_type

    @property
    def ring_controller(self) -> str:
        """The value of the label `ring-controller.atlas` for workloads on this product."""
        return "ascend-910b" if self.family in ("A2", "A3") else f"ascend-{self.family}"

    @property
    def node_labels(self) -> dict[str, str]:
        """The labels for a node that has this product.

        MindCluster's components use these labels to select nodes.
        """
        extra = {labels.ACCELERATOR_TYPE: self.accelerator_type} if self.accelerator_type else {}
        if self.inference and self.family in ("A2", "A3"):
            extra[labels.SERVER_USAGE] = "infer"
        return {**labels.WORKER, labels.ACCELERATOR: f"huawei-{self.chip_type}", **extra}

    @property
    def splits_dynamically(self) -> bool:
        """Whether the product supports dynamic vNPUs."""
        return self.family in ("310P", "A2") and not self.duo

    @property
    def has_rank_table(self) -> bool:
        """Whether a distributed job on this product can use a RankTable."""
        return self.chip_type == "Ascend910" or self.duo


PRODUCTS = {
    "atlas-300i": Product("310", inference=True),
    "atlas-300i-pro": Product("310P", inference=True),
    "atlas-300v": Product("310P", inference=True),
    "atlas-300v-pro": Product("310P", inference=True),
    "atlas-300i-duo": Product("310P", inference=True, duo=True),
    "atlas-800": Product("910", 8, "module"),
    "atlas-800-half": Product("910", 4, "half"),
    "atlas-300t": Product("910", None, "card"),
    "atlas-800t-a2": Product("A2", 8, "module-910b-8"),
    "atlas-800i-a2": Product("A2", 8, "module-910b-8", inference=True),
    "a200i-a2-box": Product("A2", 8, "module-910b-8", inference=True),
    "atlas-200t-a2-box16": Product("A2", 16, "module-910b-16"),
    "atlas-800t-a3": Product("A3", 16, "module-a3-16"),
    "atlas-800i-a3": Product("A3", 16, "module-a3-16", inference=True),
    "atlas-900-a3": Product("A3", 16, "module-a3-16-super-pod"),
}
