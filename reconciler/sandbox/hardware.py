"""Simulated machines. A Node's annotations say what chips it has and which of them are faulted."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from reconciler.sandbox.settings import Machine
from reconciler.spec.objects import Json, annotations_of

_PREFIX = "sandbox.npu-reconciler.dev/"
_CHIP_TYPE = _PREFIX + "chip-type"
_CHIPS = _PREFIX + "chips"
_FAULT = _PREFIX + "fault-"

DEFAULT_CODE = "80E3A201"
DEFAULT_LEVEL = "SeparateNPU"

# Whether the Device Plugin lists a chip at that level as unhealthy.
LEVELS = {
    "ManuallySeparateNPU": True,
    "SeparateNPU": True,
    "PreSeparateNPU": True,
    "RestartNPU": True,
    "FreeRestartNPU": True,
    "RestartBusiness": True,
    "RestartRequest": True,
    "SubHealthFault": False,
    "NotHandleFault": False,
}


class Fault(NamedTuple):
    code: str
    level: str
    time_ms: int


@dataclass(frozen=True)
class Hardware:
    node: str
    chip_type: str
    chips: int
    faults: dict[int, Fault]

    @classmethod
    def of(cls, node: Json) -> Self | None:
        """None for a Node that somebody made by hand: those are not simulated."""
        annotations = annotations_of(node)
        if _CHIPS not in annotations:
            return None
        faults = {}
        for key, value in annotations.items():
            if key.startswith(_FAULT):
                code, level, time_ms = value.split()
                faults[int(key.removeprefix(_FAULT))] = Fault(code, level, int(time_ms))
        return cls(node["metadata"]["name"], annotations[_CHIP_TYPE], int(annotations[_CHIPS]), faults)

    @property
    def resource(self) -> str:
        return f"huawei.com/{self.chip_type}"

    def name(self, chip: int) -> str:
        return f"{self.chip_type}-{chip}"

    def unhealthy(self, busy: set[int]) -> set[int]:
        # The plugin lets a pre-separated chip finish its job, but sees that it is busy only on a 910.
        spared = busy if self.chip_type == "Ascend910" else set()
        return {
            chip
            for chip, fault in self.faults.items()
            if LEVELS[fault.level] and not (fault.level == "PreSeparateNPU" and chip in spared)
        }


def node_manifest(machine: Machine) -> Json:
    room = {"cpu": "192", "memory": "1024Gi", "ephemeral-storage": "2Ti", "pods": "110"}
    if machine.chips:
        room[f"huawei.com/{machine.chip_type}"] = str(machine.chips)
    return {
        "metadata": {
            "name": machine.name,
            "labels": {"kubernetes.io/hostname": machine.name[:63], "kubernetes.io/os": "linux"},
            "annotations": {_CHIP_TYPE: machine.chip_type, _CHIPS: str(machine.chips)},
        },
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }


def fault_patch(node: str, faults: dict[int, Fault | None]) -> Json:
    annotations = {
        f"{_FAULT}{chip}": " ".join(map(str, fault)) if fault else None for chip, fault in faults.items()
    }
    return {"metadata": {"name": node, "annotations": annotations}}
