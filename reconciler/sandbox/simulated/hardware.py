"""Simulated machines. A Node's annotations say what chips it has, and what is wrong with it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from reconciler.core.objects import Json, annotations_of
from reconciler.sandbox.settings import Machine, Split

PREFIX = "sandbox.npu-reconciler.dev/"
INVENTORY = "baseDeviceInfos"

_MACHINE = PREFIX + "machine"
_FAULT = PREFIX + "fault."
_UNITS = {None: 1, Split.DYNAMIC: 8, Split.STATIC: 4, Split.SHARED: 4}


class Kind(StrEnum):
    CHIP = "chip"
    NETWORK = "network"
    MISSING = "missing"
    NODE = "node"
    SWITCH = "switch"
    LOST = "lost"

    @property
    def of_a_chip(self) -> bool:
        return self in (Kind.CHIP, Kind.NETWORK, Kind.MISSING)


# For each kind of fault, a code and its levels. The first level is the default.
FAULTS = {
    Kind.CHIP: (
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
    Kind.NETWORK: ("81078603", ("PreSeparateNPU",)),
    Kind.MISSING: ("0", ("missing",)),
    Kind.NODE: ("2C000031", ("SeparateFault", "PreSeparateFault", "NotHandleFault")),
    Kind.SWITCH: ("F103B0", ("Separate", "RestartRequest", "PreSeparate", "SubHealthFault", "NotHandle")),
    Kind.LOST: ("0", ("NotReady",)),
}


class Spot(NamedTuple):
    kind: Kind
    chip: int = 0


class Fault(NamedTuple):
    code: str
    level: str
    time_ms: int


@dataclass(frozen=True)
class Hardware:
    machine: Machine
    faults: Mapping[Spot, Fault]

    @classmethod
    def of(cls, node: Json) -> Self | None:
        """None for a Node that somebody made by hand: those are not simulated."""
        annotations = annotations_of(node)
        if _MACHINE not in annotations:
            return None
        faults = {}
        for key, value in annotations.items():
            if key.startswith(_FAULT):
                (kind, chip), (code, level, time_ms) = key.removeprefix(_FAULT).split("."), value.split()
                faults[Spot(Kind(kind), int(chip))] = Fault(code, level, int(time_ms))
        return cls(Machine.model_validate_json(annotations[_MACHINE]), faults)

    @property
    def node(self) -> str:
        return self.machine.name

    @property
    def chips(self) -> list[int]:
        """Those that are on the bus."""
        return [chip for chip in range(self.machine.chips) if Spot(Kind.MISSING, chip) not in self.faults]

    @property
    def units(self) -> int:
        """How many of its resource each chip is offered as."""
        return _UNITS[self.machine.split]

    @property
    def resource(self) -> str:
        if self.machine.split is Split.DYNAMIC:
            return "huawei.com/npu-core"
        return f"huawei.com/{self.machine.chip_type}" + ("-2c" if self.machine.split is Split.STATIC else "")

    @property
    def inventory(self) -> str:
        return json.dumps(
            {self.name(chip): {"IP": f"198.51.100.{chip + 1}", "SuperDeviceID": 0} for chip in self.chips}
        )

    def name(self, chip: int) -> str:
        return f"{self.machine.chip_type}-{chip}"

    def faults_of(self, kind: Kind) -> dict[int, Fault]:
        return {spot.chip: fault for spot, fault in sorted(self.faults.items()) if spot.kind is kind}


def node_manifest(machine: Machine) -> Json:
    hardware = Hardware(machine, {})
    room = {"cpu": "192", "memory": "1024Gi", "ephemeral-storage": "2Ti", "pods": "110"}
    if machine.chips:
        room[hardware.resource] = str(machine.chips * hardware.units)
    labels = {"kubernetes.io/hostname": machine.name[:63], "kubernetes.io/os": "linux"}
    if machine.duo:
        labels["infer-card-type"] = "card-300i-duo"
    return {
        "metadata": {
            "name": machine.name,
            "labels": labels,
            "annotations": {_MACHINE: machine.model_dump_json()},
        },
        "status": {
            "capacity": room,
            "allocatable": room,
            # With no time, since it has been up for ever: faults just after a boot are not counted.
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }


def fault_patch(node: str, faults: Mapping[Spot, Fault | None]) -> Json:
    annotations = {
        f"{_FAULT}{spot.kind}.{spot.chip}": " ".join(map(str, fault)) if fault else None
        for spot, fault in faults.items()
    }
    return {"metadata": {"name": node, "annotations": annotations}}
