"""Simulates the Ascend Device Plugin (v7.3) of one node.

The Device Plugin resets faulty chips, and publishes the health of the chips in the device-info ConfigMap.
"""

import json
import time
from collections.abc import Iterable, Sequence

from reconciler.core.objects import Json, dig
from reconciler.core.resources import CONFIG_MAPS, NODES
from reconciler.kube.client import Client
from reconciler.sandbox.settings import ChipSplit
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.hardware import (
    CHIPS_ANNOTATION,
    FaultKind,
    FaultLocation,
    Hardware,
    InjectedFault,
    fault_patch,
)

NAMESPACE = "kube-system"
NAME_PREFIX = "mindx-dl-deviceinfo-"
LATCHED = "ManuallySeparateNPU"

_REWRITE_AFTER = 300
_RESET_SECONDS = 2
_HARMLESS_LEVELS = ("SubHealthFault", "NotHandleFault")
_RESETTABLE_LEVELS = ("RestartNPU", "FreeRestartNPU", "RestartBusiness", "RestartRequest")
_SWITCH_STATUS = {"NotHandle": "Healthy", "SubHealthFault": "SubHealthy", "PreSeparate": "PreSeparate"}


class SimulatedDevicePlugin:
    """The simulated Device Plugin of one node.

    In the methods of this class, the argument `busy` is the set of chips that pods use.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._latched: set[int] = set()
        self._cleared: set[InjectedFault] = set()  # the cached Node still shows these faults for a moment
        self._resetting: dict[int, float] = {}  # when each chip's reset will finish
        self._last_node_patch: Json = {}
        self._published: Json = {}
        self._published_at = 0.0

    def unhealthy_chips(self, hardware: Hardware, busy: set[int]) -> set[int]:
        """Return the numbers of the chips that the Device Plugin lists as unhealthy."""
        # At some levels a chip stays healthy until its pod ends, but only on an Ascend910.
        deferred_levels = {"PreSeparateNPU"}
        if hardware.machine.hot_reset:
            deferred_levels.add("FreeRestartNPU")
        spared = busy if hardware.machine.chip_type == "Ascend910" else set()
        faulted = {
            chip
            for chip, fault in self._chip_faults(hardware).items()
            if fault.level not in _HARMLESS_LEVELS and not (fault.level in deferred_levels and chip in spared)
        }
        return (faulted | self._latched | self._resetting.keys()) & set(hardware.chips)

    async def publish(self, hardware: Hardware, busy: set[int]) -> None:
        """Write the chip count to the Node's status, and the chips' health to the device-info ConfigMap.

        The status and the ConfigMap are written only if their content has changed. The ConfigMap is also
        rewritten every five minutes.
        """
        version = await self._update_latched(hardware)
        if hardware.machine.hot_reset:
            await self._reset(hardware, busy)
        await self._update_allocatable(hardware, busy)
        report: Json = {
            "devices": self._device_list(hardware, busy),
            LATCHED: _chip_names(hardware, self._latched),
        }
        report["switch"] = hardware.faults.get(FaultLocation(FaultKind.SWITCH))
        if report != self._published or time.time() - self._published_at >= _REWRITE_AFTER:
            body = _config_map(hardware.node, report)
            if version:
                body["metadata"]["resourceVersion"] = version
            await self._client.apply(CONFIG_MAPS, body, "device-plugin")
            self._published, self._published_at = report, time.time()

    def _chip_faults(self, hardware: Hardware) -> dict[int, InjectedFault]:
        return {
            chip: fault
            for chip, fault in hardware.faults_of(FaultKind.CHIP).items()
            if fault not in self._cleared
        }

    async def _update_latched(self, hardware: Hardware) -> str | None:
        """Update the set of chips that stay unhealthy until an operator releases them (ManuallySeparateNPU).

        An operator releases a chip by removing the chip from the ManuallySeparateNPU list in the device-info
        ConfigMap. Adding a chip to the list has no effect. Return the ConfigMap's resourceVersion, or None if
        the ConfigMap was not read.
        """
        version = None
        if self._latched:
            body = await self._client.get(CONFIG_MAPS, NAMESPACE, NAME_PREFIX + hardware.node)
            version = dig(body, "metadata", "resourceVersion")
            removed = set(helpers.split_names(self._published.get(LATCHED, ""))) - set(
                helpers.split_names(dig(body, "data", LATCHED) or "")
            )
            released = {chip for chip in self._latched if hardware.name(chip) in removed}
            self._latched -= released
            await self._clear_faults(hardware, released, [LATCHED])
        self._latched |= {
            chip for chip, fault in self._chip_faults(hardware).items() if fault.level == LATCHED
        }
        return version

    async def _reset(self, hardware: Hardware, busy: set[int]) -> None:
        """Reset faulty chips, as the real Device Plugin does with the flag `-hotReset=2`.

        Chips are reset in fixed groups, such as both chips of one card. A group is reset only when no pod
        uses any of its chips.
        """
        size = _reset_group_size(hardware)
        finished = {chip for chip, at in self._resetting.items() if at <= time.monotonic()}
        await self._clear_faults(hardware, finished, _RESETTABLE_LEVELS)
        self._resetting = {chip: at for chip, at in self._resetting.items() if chip not in finished}
        for chip, fault in self._chip_faults(hardware).items():
            group = {other for other in hardware.chips if other // size == chip // size}
            if fault.level in _RESETTABLE_LEVELS and chip not in self._resetting and not group & busy:
                self._resetting |= dict.fromkeys(group, time.monotonic() + _RESET_SECONDS)

    async def _clear_faults(self, hardware: Hardware, chips: set[int], levels: Sequence[str]) -> None:
        cleared = {
            chip: fault
            for chip, fault in self._chip_faults(hardware).items()
            if chip in chips and fault.level in levels
        }
        if cleared:
            await self._client.merge(
                NODES,
                fault_patch(hardware.node, {FaultLocation(FaultKind.CHIP, chip): None for chip in cleared}),
            )
            self._cleared |= set(cleared.values())

    async def _update_allocatable(self, hardware: Hardware, busy: set[int]) -> None:
        chips = len(hardware.chips)
        unhealthy = len(self.unhealthy_chips(hardware, busy))
        patch = {
            "metadata": {"name": hardware.node, "annotations": {CHIPS_ANNOTATION: hardware.chips_annotation}},
            "status": {
                "capacity": {hardware.resource: str(chips * hardware.units_per_chip)},
                "allocatable": {hardware.resource: str((chips - unhealthy) * hardware.units_per_chip)},
            },
        }
        if patch != self._last_node_patch:
            await self._client.merge(NODES, patch, subresource="status")
            self._last_node_patch = patch

    def _device_list(self, hardware: Hardware, busy: set[int]) -> dict[str, str]:
        chip_type = hardware.machine.chip_type
        unhealthy_chips = self.unhealthy_chips(hardware, busy)
        faults = self._chip_faults(hardware)
        network = hardware.faults_of(FaultKind.NETWORK)
        faults |= {
            chip: faults.get(chip, InjectedFault("", "", 0))._replace(level=LATCHED) for chip in self._latched
        }
        records = [
            _record("CardUnhealthy", hardware.name(chip), fault) for chip, fault in sorted(faults.items())
        ]
        records += [
            _record("CardNetworkUnhealthy", hardware.name(chip), fault) for chip, fault in network.items()
        ]
        key = f"huawei.com/{chip_type}"
        devices = {
            key: _chip_names(hardware, set(hardware.chips) - unhealthy_chips - busy),
            f"{key}-Unhealthy": _chip_names(hardware, unhealthy_chips),
            # The real Device Plugin reports an Ascend310's faults under the 310P key.
            f"{key}{'P' if chip_type == 'Ascend310' else ''}-Fault": helpers.compact_json(records),
        }
        if chip_type == "Ascend910":
            devices[f"{key}-NetworkUnhealthy"] = _chip_names(hardware, {*network, *self._resetting})
            devices[f"{key}-Recovering"] = _chip_names(hardware, self._resetting)
        return dict(sorted(devices.items()))


def pod_annotations(hardware: Hardware, units: Sequence[tuple[int, int]]) -> dict[str, str]:
    """Return the annotations that record which chips, or parts of chips, a pod was given.

    Each element of `units` is a pair: the number of a chip, and the number of a part of the chip.
    """
    chip, part = units[0]
    match hardware.machine.split:
        case ChipSplit.STATIC:
            return {}
        case ChipSplit.DYNAMIC:
            device = f"{hardware.machine.chip_type}-{len(units)}c-{100 + part}-{chip}_0"
            return {helpers.REAL_DEVICES: device, hardware.resource: f"{chip}-vir{len(units):02}"}
        case ChipSplit.SHARED:
            devices = ",".join(f"{hardware.name(chip)}-{part}" for chip, part in units)
        case None:
            devices = _chip_names(hardware, (chip for chip, _ in units))
    return dict.fromkeys((helpers.REAL_DEVICES, "huawei.com/kltDev", hardware.resource), devices)


def published_faults(config_map: Json) -> list[Json]:
    """Return the fault records in a device-info ConfigMap."""
    devices = json.loads(config_map["data"]["DeviceInfoCfg"])["DeviceInfo"]["DeviceList"]
    return [
        record for key, value in devices.items() if key.endswith("-Fault") for record in json.loads(value)
    ]


def fault_record(category: str, device: str, code: str, level: str, raised_at: int) -> Json:
    """Return the record of one fault, in the format of the `-Fault` list in a device-info ConfigMap."""
    return {
        "fault_type": category,
        "npu_name": device,
        **dict.fromkeys(("large_model_fault_level", "fault_level", "fault_handling"), level),
        "fault_code": code,
        "fault_time_and_level_map": {code: {"fault_time": raised_at, "fault_level": level}} if code else {},
    }


def _reset_group_size(hardware: Hardware) -> int:
    if hardware.machine.chip_type == "Ascend910":
        return 16
    return 2 if hardware.machine.duo else 1


def _record(category: str, device: str, fault: InjectedFault) -> Json:
    return fault_record(category, device, *fault)


def _config_map(node: str, report: Json) -> Json:
    info = {"DeviceList": report["devices"], "UpdateTime": int(time.time())}
    content = {"DeviceInfo": info, "SuperPodID": -2, "ServerIndex": -2, "CheckCode": helpers.check_code(info)}
    data = {"DeviceInfoCfg": helpers.compact_json(content), LATCHED: report[LATCHED]}
    # Always write this key, as an A3 does. ClusterD ignores an update that adds the key.
    if "huawei.com/Ascend910" in report["devices"]:
        data["SwitchInfoCfg"] = helpers.compact_json(_switch_info(report["switch"]))
    return helpers.config_map(NAMESPACE, NAME_PREFIX + node, "mx-consumer-cim", data)


def _switch_info(fault: InjectedFault | None) -> Json:
    if fault is None:
        return {"FaultCode": [], "FaultLevel": "", "UpdateTime": 0, "NodeStatus": "Healthy"}
    event = {
        "AssembledFaultCode": f"[0x{int(fault.code, 16):08x},na,na,na]",
        "AlarmRaisedTime": fault.time_ms,
    }
    return {
        "FaultCode": [helpers.compact_json(event)],
        "FaultLevel": fault.level,
        "UpdateTime": fault.time_ms // 1000,
        "NodeStatus": _SWITCH_STATUS.get(fault.level, "UnHealthy"),
    }


def _chip_names(hardware: Hardware, chips: Iterable[int]) -> str:
    return ",".join(sorted(map(hardware.name, chips)))
