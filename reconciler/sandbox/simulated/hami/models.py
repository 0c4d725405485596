"""The chip models of HAMi's default configuration, the ConfigMap `hami-scheduler-device`."""

from typing import NamedTuple


class ChipModel(NamedTuple):
    """The size of a chip, and the vNPU templates that it can be divided into. Memory is in MB."""

    memory: int
    cores: int
    templates: dict[int, str]  # names by memory, the smallest first
    hidden_memory: int = 0  # that a request may include, although no pod gets it

    @property
    def slots(self) -> int:
        """How many pods can share the chip."""
        return self.memory // min(self.templates, default=self.memory)

    def rounded(self, memory: int) -> int | None:
        """Return the memory that a request gets, or None if the request is larger than the chip."""
        if memory > self.memory + self.hidden_memory:
            return None
        return next((size for size in self.templates if memory <= size), self.memory)


PAIRED_WORD = "Ascend910C"  # pods get these chips by the card, which has two

_64_GB = ChipModel(65536, 20, {16384: "vir05_1c_16g", 32768: "vir10_3c_32g"})
# By the word from which HAMi builds the names of its resources and annotations.
MODELS = {
    "Ascend910A": ChipModel(32768, 30, {2184: "vir02", 4369: "vir04", 8738: "vir08", 17476: "vir16"}),
    "Ascend910B2": ChipModel(65536, 24, {8192: "vir03_1c_8g", 16384: "vir06_1c_16g", 32768: "vir12_3c_32g"}),
    "Ascend910B3": _64_GB,
    "Ascend910B4-1": _64_GB,
    "Ascend910B4": ChipModel(32768, 20, {8192: "vir05_1c_8g", 16384: "vir10_3c_16g"}),
    PAIRED_WORD: _64_GB,
    "Ascend310P": ChipModel(21527, 8, {3072: "vir01", 6144: "vir02", 12288: "vir04"}, hidden_memory=3049),
}


def model_of(word: str) -> ChipModel:
    """Return the model that `word` names. A word of a site's own gets the sizes of a 910B3."""
    return MODELS.get(word, _64_GB)
