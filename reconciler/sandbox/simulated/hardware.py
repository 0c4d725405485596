"""The hardware of simulated nodes. The chips and faults of a node are stored in Node annotations."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from reconciler.core.objects import Json, annotations_of
from reconciler.sandbox.settings import ChipSplit, SimulatedMachine

ANNOTATION_PREFIX = "sandbox.npu-reconciler.dev/"
CHIPS_ANNOTATION = "baseDeviceInfos"

_MACHINE_ANNOTATION = ANNOTATION_PREFIX + "machine"
_FAULT_ANNOTATION_PREFIX = ANNOTATION_PREFIX + "fault."
_UNITS_PER_CHIP = {None: 1, ChipSplit.DYNAMIC: 8, ChipSplit.STATIC: 4, ChipSplit.SHARED: 4}


class FaultKind(StrEnum):
    """The kind of fault to inject."""

    CHIP = "chip"
    NETWORK = "network"
    MISSING = "missing"
    NODE = "node"
    SWITCH = "switch"
    LOST = "lost"

    @property
    def is_chip_fault(self) -> bool:
        return self in (FaultKind.CHIP, FaultKind.NETWORK, FaultKind.MISSING)


# For each kind of fault, the default code and the valid levels. The first level is the default.
CODE_AND_LEVELS = {
    FaultKind.CHIP: (
        "80E3A201",
        (
            "SeparateNPU",
            "ManuallySeparateNPU",
            "PreSeparateNPU",
            "RestartNPU",
            "FreeRestartNPU",
            "RestartBusiness",
            "RestartRequest",
            "SubHealthFault",
            "NotHandleFault",
        ),
    ),
    FaultKind.NETWORK: ("81078603", ("PreSeparateNPU",)),
    FaultKind.MISSING: ("0", ("missing",)),
    FaultKind.NODE: ("2C000031", ("SeparateFault", "PreSeparateFault", "NotHandleFault")),
    FaultKind.SWITCH: (
        "F103B0",
        ("Separate", "RestartRequest", "PreSeparate", "SubHealthFault", "NotHandle"),
    ),
    FaultKind.LOST: ("0", ("NotReady",)),
}


class FaultLocation(NamedTuple):
    """The place of a fault on a node: the kind of fault and, for a chip fault, the chip's number."""

    kind: FaultKind
    chip: int = 0


class InjectedFault(NamedTuple):
    """The code, level and start time of an injected fault."""

    code: str
    level: str
    time_ms: int


@dataclass(frozen=True)
class Hardware:
    """A simulated machine with its current faults."""

    machine: SimulatedMachine
    faults: Mapping[FaultLocation, InjectedFault]

    @classmethod
    def of(cls, node: Json) -> Self | None:
        """Read the hardware from a Node's annotations. Return None if the Node is not simulated."""
        annotations = annotations_of(node)
        if _MACHINE_ANNOTATION not in annotations:
            return None
        faults = {}
        for key, value in annotations.items():
            if key.startswith(_FAULT_ANNOTATION_PREFIX):
                kind, chip = key.removeprefix(_FAULT_ANNOTATION_PREFIX).split(".")
                code, level, time_ms = value.split()
                faults[FaultLocation(FaultKind(kind), int(chip))] = InjectedFault(code, level, int(time_ms))
        return cls(SimulatedMachine.model_validate_json(annotations[_MACHINE_ANNOTATION]), faults)

    @property
    def node(self) -> str:
        return self.machine.name

    @property
    def chips(self) -> list[int]:
        """The IDs of the chips that the node can see. Chips with an injected `missing` fault are left out."""
        return [
            chip
            for chip in range(self.machine.chips)
            if FaultLocation(FaultKind.MISSING, chip) not in self.faults
        ]

    @property
    def units_per_chip(self) -> int:
        """How many units of the node's NPU resource one chip provides."""
        return _UNITS_PER_CHIP[self.machine.split]

    @property
    def resource(self) -> str:
        if self.machine.split is ChipSplit.DYNAMIC:
            return "huawei.com/npu-core"
        return f"huawei.com/{self.machine.chip_type}" + (
            "-2c" if self.machine.split is ChipSplit.STATIC else ""
        )

    @property
    def chips_annotation(self) -> str:
        """The value of the annotation in which the Device Plugin lists the node's chips."""
        return json.dumps(
            {self.name(chip): {"IP": f"198.51.100.{chip + 1}", "SuperDeviceID": 0} for chip in self.chips}
        )

    def name(self, chip: int) -> str:
        """Return the name of the chip with the number `chip`, such as Ascend910-3."""
        return f"{self.machine.chip_type}-{chip}"

    def faults_of(self, kind: FaultKind) -> dict[int, InjectedFault]:
        """Return the node's faults of one kind, as a dict that is keyed by chip number."""
        return {
            location.chip: fault for location, fault in sorted(self.faults.items()) if location.kind is kind
        }


def node_manifest(machine: SimulatedMachine) -> Json:
    """Return the Node object of a healthy simulated machine."""
    hardware = Hardware(machine, {})
    capacity = {"cpu": "192", "memory": "1024Gi", "ephemeral-storage": "2Ti", "pods": "110"}
    if machine.chips:
        capacity[hardware.resource] = str(machine.chips * hardware.units_per_chip)
    labels = {"kubernetes.io/hostname": machine.name[:63], "kubernetes.io/os": "linux"}
    if machine.duo:
        labels["infer-card-type"] = "card-300i-duo"
    return {
        "metadata": {
            "name": machine.name,
            "labels": labels,
            "annotations": {_MACHINE_ANNOTATION: machine.model_dump_json()},
        },
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            # No lastTransitionTime, so that the node does not look newly booted and its faults count.
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }


def fault_patch(node: str, faults: Mapping[FaultLocation, InjectedFault | None]) -> Json:
    """Return a merge patch that sets faults on a Node. A value of None in `faults` removes a fault."""
    annotations = {
        f"{_FAULT_ANNOTATION_PREFIX}{location.kind}.{location.chip}": " ".join(map(str, fault))
        if fault
        else None
        for location, fault in faults.items()
    }
    return {"metadata": {"name": node, "annotations": annotations}}
