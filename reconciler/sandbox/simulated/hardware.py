"""The hardware of simulated nodes. A node's chips, faults and stopped programs are stored in annotations."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from reconciler.core.objects import Json, annotations_of
from reconciler.sandbox.settings import ChipSplit, SimulatedMachine
from reconciler.sandbox.simulated.hami.models import model_of

ANNOTATION_PREFIX = "sandbox.npu-reconciler.dev/"
CHIPS_ANNOTATION = "baseDeviceInfos"
DOWN_ANNOTATION = ANNOTATION_PREFIX + "down"  # the programs that are not running, as the simulator reports it
NO_POD_ANNOTATION_PREFIX = ANNOTATION_PREFIX + "no-pod."  # the program is down, as none of its pods runs
HARMLESS_LEVELS = ("SubHealthFault", "NotHandleFault")

_MACHINE_ANNOTATION = ANNOTATION_PREFIX + "machine"
_FAULT_ANNOTATION_PREFIX = ANNOTATION_PREFIX + "fault."
_STOP_ANNOTATION_PREFIX = ANNOTATION_PREFIX + "stop."
_BOOT_ANNOTATION = ANNOTATION_PREFIX + "boot-id"  # a new value reboots the node
_DEFAULT_LEVEL_MARK = "default"
_UNITS_PER_CHIP = {None: 1, ChipSplit.DYNAMIC: 8, ChipSplit.STATIC: 4, ChipSplit.SHARED: 4}
_REQUIRED_NODE_INFO = (
    *("machineID", "systemUUID", "kernelVersion", "osImage", "operatingSystem", "architecture"),
    *("containerRuntimeVersion", "kubeletVersion", "kubeProxyVersion"),
)

ChipUnit = tuple[int, int]  # a chip's number, and the number of a part of that chip


class Program(StrEnum):
    """A program on a simulated node that can be stopped and started."""

    KUBELET = "kubelet"
    PLUGIN = "plugin"

    @property
    def description(self) -> str:
        return "Device Plugin" if self is Program.PLUGIN else "kubelet"


class FaultKind(StrEnum):
    """The kind of fault to inject."""

    CHIP = "chip"
    NETWORK = "network"
    DROPPED = "dropped"  # the card drops out while the Device Plugin runs
    MISSING = "missing"  # the card drops out, and the Device Plugin restarts without it
    SILENT = "silent"  # no report shows it, but a program that runs to its end on the chip fails
    NODE = "node"
    SWITCH = "switch"
    LOST = "lost"

    @property
    def is_chip_fault(self) -> bool:
        return self not in (FaultKind.NODE, FaultKind.SWITCH, FaultKind.LOST)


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
    FaultKind.DROPPED: ("40F84E00", ("RestartNPU",)),
    FaultKind.MISSING: ("0", ("missing",)),
    FaultKind.SILENT: ("0", ("silent",)),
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
    has_default_level: bool = False  # if so, the level in mindx-dl-fault-config replaces `level`


@dataclass(frozen=True)
class Hardware:
    """A simulated machine with its current faults, and the programs that the user has stopped."""

    machine: SimulatedMachine
    faults: Mapping[FaultLocation, InjectedFault]
    stopped: frozenset[Program] = frozenset()
    boot_id: str = ""
    without_pod: frozenset[str] = frozenset()  # "plugin" or "noded", if that program has no running pod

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
                code, level, time_ms, *marks = value.split()
                fault = InjectedFault(code, level, int(time_ms), _DEFAULT_LEVEL_MARK in marks)
                faults[FaultLocation(FaultKind(kind), int(chip))] = fault
        return cls(
            SimulatedMachine.model_validate_json(annotations[_MACHINE_ANNOTATION]),
            faults,
            frozenset(program for program in Program if _STOP_ANNOTATION_PREFIX + program in annotations),
            annotations.get(_BOOT_ANNOTATION, ""),
            frozenset(
                key.removeprefix(NO_POD_ANNOTATION_PREFIX)
                for key in annotations
                if key.startswith(NO_POD_ANNOTATION_PREFIX)
            ),
        )

    @property
    def node(self) -> str:
        return self.machine.name

    @property
    def is_from_earlier_release(self) -> bool:
        """Whether the node was made by a release whose simulator has no delays, restarts or dropped cards."""
        return "delays" not in self.machine.model_fields_set

    @property
    def knows_silent_faults(self) -> bool:
        """Whether the node was made by a release whose simulator can read a `silent` fault."""
        return "image_pull" in self.machine.delays.model_fields_set

    @property
    def is_lost(self) -> bool:
        return FaultLocation(FaultKind.LOST) in self.faults

    @property
    def chips(self) -> list[int]:
        """The IDs of the chips that the node can see. Chips that have dropped out are left out."""
        gone = self.missing_chips | self._chips_with(FaultKind.DROPPED)
        return [chip for chip in range(self.machine.chips) if chip not in gone]

    @property
    def missing_chips(self) -> set[int]:
        return self._chips_with(FaultKind.MISSING)

    @property
    def defective_chips(self) -> set[int]:
        return self._chips_with(FaultKind.SILENT)

    @property
    def has_training_chips(self) -> bool:
        """Whether the chips are MindCluster's Ascend 910 or 950, which have network ports of their own."""
        return self.machine.chip_type in ("Ascend910", "npu")

    @property
    def units_per_chip(self) -> int:
        """How many units of the node's NPU resource one chip provides."""
        if self.machine.stack == "HAMi":
            return model_of(self.machine.chip_type).slots
        return _UNITS_PER_CHIP[self.machine.split]

    @property
    def resource(self) -> str:
        if self.machine.split is ChipSplit.DYNAMIC:
            return "huawei.com/npu-core"
        return f"huawei.com/{self.machine.chip_type}" + (
            "-2c" if self.machine.split is ChipSplit.STATIC else ""
        )

    def name(self, chip: int) -> str:
        """Return the name of the chip with the number `chip`, such as Ascend910-3."""
        return f"{self.machine.chip_type}-{chip}"

    def _chips_with(self, kind: FaultKind) -> set[int]:
        return {location.chip for location in self.faults if location.kind is kind}


def node_manifest(machine: SimulatedMachine) -> Json:
    """Return the Node object of a healthy simulated machine."""
    hardware = Hardware(machine, {})
    capacity = {"cpu": "192", "memory": "1024Gi", "ephemeral-storage": "2Ti", "pods": "110"}
    if machine.chips:
        capacity[hardware.resource] = str(machine.chips * hardware.units_per_chip)
    labels = {"kubernetes.io/hostname": machine.name[:63], "kubernetes.io/os": "linux"} | machine.labels
    boot_id = str(uuid.uuid5(uuid.NAMESPACE_DNS, machine.name))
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
            "nodeInfo": dict.fromkeys(_REQUIRED_NODE_INFO, "") | {"bootID": boot_id},
            # No lastTransitionTime, so that the node does not look newly booted and its faults count.
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }


def fault_patch(node: str, faults: Mapping[FaultLocation, InjectedFault | None]) -> Json:
    """Return a merge patch that sets faults on a Node. A value of None in `faults` removes a fault."""
    return _annotations_patch(
        node,
        {_fault_key(location): _fault_text(fault) if fault else None for location, fault in faults.items()},
    )


def stop_patch(node: str, program: Program, *, stopped: bool) -> Json:
    """Return a merge patch for a Node that stops or starts one of its programs."""
    return _annotations_patch(node, {_STOP_ANNOTATION_PREFIX + program: "true" if stopped else None})


def reboot_patch(node: str, boot_id: str) -> Json:
    """Return a merge patch that reboots a Node. After that the node is not lost, and all its programs run."""
    removed = [
        _fault_key(FaultLocation(FaultKind.LOST)),
        *(_STOP_ANNOTATION_PREFIX + name for name in Program),
    ]
    return _annotations_patch(node, {_BOOT_ANNOTATION: boot_id, **dict.fromkeys(removed)})


def _annotations_patch(node: str, annotations: Mapping[str, str | None]) -> Json:
    return {"metadata": {"name": node, "annotations": annotations}}


def _fault_key(location: FaultLocation) -> str:
    return f"{_FAULT_ANNOTATION_PREFIX}{location.kind}.{location.chip}"


def _fault_text(fault: InjectedFault) -> str:
    text = f"{fault.code} {fault.level} {fault.time_ms}"
    return f"{text} {_DEFAULT_LEVEL_MARK}" if fault.has_default_level else text
