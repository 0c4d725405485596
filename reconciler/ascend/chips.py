"""The names of chips, devices and NPU resources.

A chip is named `<type>-<physical id>`, such as Ascend910-3. The name is unique only within one node.
"""

import re

from reconciler.ascend.labels import RESOURCE_PREFIX

_TYPE = r"(?P<type>Ascend[0-9A-Za-z]{1,16}|ascend-[0-9a-z]{1,16}|npu)"
_ID = r"(?P<id>[0-9]{1,4})"
_WHOLE_CHIP = re.compile(rf"{_TYPE}-{_ID}")
_CHIP_PARTS = (
    re.compile(rf"{_TYPE}-{_ID}-[0-9]+"),  # shared: Ascend310P-3-7
    re.compile(rf"{_TYPE}-[0-9]+c[^-]*-[0-9]+-{_ID}(_[0-9]+)?"),  # vNPU: Ascend310P-2c-101-3_0
    re.compile(rf"{_TYPE}-(V|VPro|IPro)-{_ID}"),  # mixed cards: Ascend310P-IPro-3
)
_RESOURCE = re.compile(re.escape(RESOURCE_PREFIX) + r"([Aa]scend.*(?<!-memory)(?<!-core)|npu(-core)?)")
_STATIC_VNPU = re.compile(re.escape(RESOURCE_PREFIX) + r"Ascend[0-9A-Za-z]+-[0-9]+c.*")


def split_names(names: str) -> tuple[str, ...]:
    """Return the names in a comma-separated list."""
    return tuple(name.strip() for name in names.split(",") if name.strip())


def is_whole_chip(device: str) -> bool:
    """Return whether a device name refers to a whole physical chip.

    Other device names refer to a vNPU, or to one pod's part of a shared chip.
    """
    return _WHOLE_CHIP.fullmatch(device) is not None


def chip_of(device: str) -> str | None:
    """Return the name of the physical chip for a device name, or None if the name is not recognized.

    The device can be a whole chip, or a part of a chip such as a vNPU.
    """
    for pattern in (_WHOLE_CHIP, *_CHIP_PARTS):
        if match := pattern.fullmatch(device):
            return f"{match['type']}-{int(match['id'])}"
    return None


def chip_id(chip: str) -> int:
    """Return a chip's physical id, such as 3 for Ascend910-3."""
    return int(chip.rpartition("-")[2])


def resource_of(chip: str) -> str:
    """Return a chip's Kubernetes resource name, such as huawei.com/Ascend910 for Ascend910-3."""
    return RESOURCE_PREFIX + chip.rpartition("-")[0]


def is_npu_resource(resource: str) -> bool:
    """Return whether `resource` is the name of a Kubernetes resource for Ascend chips.

    The result is also True for the Ascend resources that other device plugins offer, not only MindCluster's.
    It is False for HAMi's `-memory` and `-core`, which only say how much of a chip a pod gets.
    """
    return _RESOURCE.fullmatch(resource) is not None


def is_chip_share(resource: str) -> bool:
    """Return whether `resource` is HAMi's `-memory` or `-core`, which no node lists in its capacity."""
    base, _, suffix = resource.rpartition("-")
    return suffix in ("memory", "core") and is_npu_resource(base) and not is_npu_resource(resource)


def is_static_vnpu(resource: str) -> bool:
    return _STATIC_VNPU.fullmatch(resource) is not None
