"""The Ascend servers and cards that a NodePool can have as its `product`."""

from dataclasses import dataclass
from typing import Literal

from reconciler.ascend import labels
from reconciler.ascend.releases import V26_0, V26_1, Release

Family = Literal["310", "310P", "910", "A2", "A3", "950"]
ASCEND_950 = "npu"  # the chip type of the Atlas 350, 850 and 950
CHIP_TYPES = ("Ascend910", "Ascend310P", "Ascend310", ASCEND_950)
_CHIP_TYPE_BY_FAMILY = {"310": "Ascend310", "310P": "Ascend310P", "950": ASCEND_950}
_RING_CONTROLLER_BY_FAMILY = {"A2": "ascend-910b", "A3": "ascend-910b", "950": "ascend-npu"}


@dataclass(frozen=True)
class Product:
    """One model of Ascend server or card."""

    family: Family
    chips_per_node: int | None = None  # None for cards, because servers have different numbers of cards
    accelerator_type: str = ""
    inference: bool = False
    duo: bool = False
    schedule_policy: str = ""  # set if Volcano cannot tell the topology from the label `accelerator-type`
    since: Release = (0, 0)  # the first MindCluster release that supports the product

    @property
    def chip_type(self) -> str:
        return _CHIP_TYPE_BY_FAMILY.get(self.family, "Ascend910")

    @property
    def resource(self) -> str:
        """The name of the Kubernetes resource that a pod requests to get this product's chips."""
        return labels.RESOURCE_PREFIX + self.chip_type

    @property
    def ring_controller(self) -> str:
        """The value of the label `ring-controller.atlas` for workloads on this product."""
        return _RING_CONTROLLER_BY_FAMILY.get(self.family, f"ascend-{self.family}")

    @property
    def node_labels(self) -> dict[str, str]:
        """The labels for a node that has this product.

        MindCluster's components use these labels to select nodes.
        """
        extra = {labels.ACCELERATOR_TYPE: self.accelerator_type} if self.accelerator_type else {}
        if self.inference and self.family in ("A2", "A3"):
            extra[labels.SERVER_USAGE] = "infer"
        return {**labels.WORKER, labels.ACCELERATOR: f"huawei-{self.chip_type}", **extra}

    def has_vnpus(self, release: Release | None) -> bool:
        """Return whether a release can split the product's chips into vNPUs. None stands for any release."""
        if self.family == "A3":
            return release is None or release >= V26_1
        return self.family in ("310P", "910", "A2")

    def splits_dynamically(self, release: Release | None) -> bool:
        """Return whether a release supports dynamic vNPUs on the product. None stands for any release."""
        return self.has_vnpus(release) and self.family != "910" and not self.duo

    @property
    def has_rank_table(self) -> bool:
        """Whether a distributed job on this product can use a RankTable."""
        return self.chip_type in ("Ascend910", ASCEND_950) or self.duo


def _ascend_950(chips_per_node: int, accelerator_type: str, schedule_policy: str) -> Product:
    return Product("950", chips_per_node, accelerator_type, schedule_policy=schedule_policy, since=V26_0)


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
    "atlas-300i-a2": Product("A2", None, "card-910b-infer", inference=True),
    "atlas-200t-a2-box16": Product("A2", 16, "module-910b-16"),
    "atlas-800t-a3": Product("A3", 16, "module-a3-16"),
    "atlas-800i-a3": Product("A3", 16, "module-a3-16", inference=True),
    "atlas-900-a3": Product("A3", 16, "module-a3-16-super-pod"),
    "atlas-9000-a3": Product("A3", 8, "module-a3-8-super-pod", since=V26_0),
    "atlas-350": _ascend_950(8, "350-Atlas-8", "chip1-node8"),
    "atlas-350-16": _ascend_950(16, "350-Atlas-16", "chip1-node16"),
    "atlas-350-4p": _ascend_950(8, "350-Atlas-4p-8", "chip4-node8"),
    "atlas-350-4p-16": _ascend_950(16, "350-Atlas-4p-16", "chip4-node16"),
    "atlas-850": _ascend_950(8, "850-Atlas-8p-8", "chip8-node8"),
    "atlas-850-superpod": _ascend_950(8, "850-SuperPod-Atlas-8", "chip8-node8-sp"),
    "atlas-950": _ascend_950(8, "950-SuperPod-Atlas-8", "chip8-node8-ra64-sp"),
}
