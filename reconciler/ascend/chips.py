"""Chip and device names. A chip is `<type>-<physical id>`; its name repeats on every node."""

import re

from reconciler.ascend.labels import RESOURCE_PREFIX

_TYPE = r"(?P<type>Ascend[0-9A-Za-z]{1,16}|npu)"
_ID = r"(?P<id>[0-9]{1,4})"
_WHOLE = re.compile(rf"{_TYPE}-{_ID}")
_PARTS = (
    re.compile(rf"{_TYPE}-{_ID}-[0-9]+"),  # shared: Ascend310P-3-7
    re.compile(rf"{_TYPE}-[0-9]+c[^-]*-[0-9]+-{_ID}(_[0-9]+)?"),  # vNPU: Ascend310P-2c-101-3_0
    re.compile(rf"{_TYPE}-(V|VPro|IPro)-{_ID}"),  # mixed cards: Ascend310P-IPro-3
)
_RESOURCE = re.compile(re.escape(RESOURCE_PREFIX) + r"([Aa]scend.*|npu(-core)?)")
_STATIC_VNPU = re.compile(re.escape(RESOURCE_PREFIX) + r"Ascend[0-9A-Za-z]+-[0-9]+c.*")


def split_names(names: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in names.split(",") if name.strip())


def is_whole_chip(device: str) -> bool:
    return _WHOLE.fullmatch(device) is not None


def chip_of(device: str) -> str | None:
    """The physical chip that a device is, or is part of."""
    for form in (_WHOLE, *_PARTS):
        if match := form.fullmatch(device):
            return f"{match['type']}-{int(match['id'])}"
    return None


def chip_id(chip: str) -> int:
    return int(chip.rpartition("-")[2])


def resource_of(chip: str) -> str:
    return RESOURCE_PREFIX + chip.rpartition("-")[0]


def is_npu_resource(resource: str) -> bool:
    """True for any Ascend resource, MindCluster's or another plugin's."""
    return _RESOURCE.fullmatch(resource) is not None


def is_static_vnpu(resource: str) -> bool:
    return _STATIC_VNPU.fullmatch(resource) is not None
