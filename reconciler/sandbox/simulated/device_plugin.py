"""One node's Ascend Device Plugin (v7.3): it grades faults, resets chips and publishes device-info."""

import json
import time
from collections.abc import Iterable, Sequence

from reconciler.core.objects import Json, dig
from reconciler.core.resources import CONFIG_MAPS, NODES
from reconciler.kube.client import Client
from reconciler.sandbox.settings import Split
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.hardware import INVENTORY, Fault, Hardware, Kind, Spot, fault_patch

NAMESPACE = "kube-system"
NAME_PREFIX = "mindx-dl-deviceinfo-"
LATCHED = "ManuallySeparateNPU"

_REWRITE_AFTER = 300
_RESET_TAKES = 2
_HARMLESS = ("SubHealthFault", "NotHandleFault")
_RESETTABLE = ("RestartNPU", "FreeRestartNPU", "RestartBusiness", "RestartRequest")
_SWITCH_STATUS = {"NotHandle": "Healthy", "SubHealthFault": "SubHealthy", "PreSeparate": "PreSeparate"}


class DevicePlugin:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._latched: set[int] = set()
        self._cured: set[Fault] = set()  # the Node still shows them for a moment
        self._resetting: dict[int, float] = {}  # when each chip will be back
        self._offered: Json = {}
        self._published: Json = {}
        self._published_at = 0.0

    def unhealthy(self, hardware: Hardware, busy: set[int]) -> set[int]:
        # The plugin lets some faults wait for the job to end, but sees that a chip is busy only on a 910.
        patient = ("PreSeparateNPU", *(["FreeRestartNPU"] if hardware.machine.hot_reset else []))
        spared = busy if hardware.machine.chip_type == "Ascend910" else set()
        faulted = {
            chip
            for chip, fault in self._faults(hardware).items()
            if fault.level not in _HARMLESS and not (fault.level in patient and chip in spared)
        }
        return (faulted | self._latched | self._resetting.keys()) & set(hardware.chips)

    async def publish(self, hardware: Hardware, busy: set[int]) -> None:
        version = await self._heed_releases(hardware)
        if hardware.machine.hot_reset:
            await self._reset(hardware, busy)
        await self._offer(hardware, busy)
        report: Json = {
            "devices": self._device_list(hardware, busy),
            LATCHED: _names(hardware, self._latched),
        }
        report["switch"] = hardware.faults.get(Spot(Kind.SWITCH))
        if report != self._published or time.time() - self._published_at >= _REWRITE_AFTER:
            body = _config_map(hardware.node, report)
            body["metadata"] |= {"resourceVersion": version} if version else {}
            await self._client.apply(CONFIG_MAPS, body, "device-plugin")
            self._published, self._published_at = report, time.time()

    def _faults(self, hardware: Hardware) -> dict[int, Fault]:
        return {
            chip: fault for chip, fault in hardware.faults_of(Kind.CHIP).items() if fault not in self._cured
        }

    async def _heed_releases(self, hardware: Hardware) -> str | None:
        """A name taken off the list releases its chip. One that is added to it is ignored."""
        version = None
        if self._latched:
            body = await self._client.get(CONFIG_MAPS, NAMESPACE, NAME_PREFIX + hardware.node)
            version = dig(body, "metadata", "resourceVersion")
            struck = set(helpers.split(self._published.get(LATCHED, ""))) - set(
                helpers.split(dig(body, "data", LATCHED) or "")
            )
            released = {chip for chip in self._latched if hardware.name(chip) in struck}
            self._latched -= released
            await self._cure(hardware, released, [LATCHED])
        self._latched |= {chip for chip, fault in self._faults(hardware).items() if fault.level == LATCHED}
        return version

    async def _reset(self, hardware: Hardware, busy: set[int]) -> None:
        """As under -hotReset=2: a group is reset once no pod holds any chip of it."""
        size = 16 if hardware.machine.chip_type == "Ascend910" else 1 + hardware.machine.duo
        back = {chip for chip, at in self._resetting.items() if at <= time.monotonic()}
        await self._cure(hardware, back, _RESETTABLE)
        self._resetting = {chip: at for chip, at in self._resetting.items() if chip not in back}
        for chip, fault in self._faults(hardware).items():
            group = {each for each in hardware.chips if each // size == chip // size}
            if fault.level in _RESETTABLE and chip not in self._resetting and not group & busy:
                self._resetting |= dict.fromkeys(group, time.monotonic() + _RESET_TAKES)

    async def _cure(self, hardware: Hardware, chips: set[int], levels: Sequence[str]) -> None:
        cured = {
            chip: fault
            for chip, fault in self._faults(hardware).items()
            if chip in chips and fault.level in levels
        }
        if cured:
            await self._client.merge(
                NODES, fault_patch(hardware.node, {Spot(Kind.CHIP, chip): None for chip in cured})
            )
            self._cured |= set(cured.values())

    async def _offer(self, hardware: Hardware, busy: set[int]) -> None:
        chips, sick = len(hardware.chips), len(self.unhealthy(hardware, busy))
        offer = {
            "metadata": {"name": hardware.node, "annotations": {INVENTORY: hardware.inventory}},
            "status": {
                "capacity": {hardware.resource: str(chips * hardware.units)},
                "allocatable": {hardware.resource: str((chips - sick) * hardware.units)},
            },
        }
        if offer != self._offered:
            await self._client.merge(NODES, offer, subresource="status")
            self._offered = offer

    def _device_list(self, hardware: Hardware, busy: set[int]) -> dict[str, str]:
        chip_type, unhealthy = hardware.machine.chip_type, self.unhealthy(hardware, busy)
        faults, network = self._faults(hardware), hardware.faults_of(Kind.NETWORK)
        faults |= {chip: faults.get(chip, Fault("", "", 0))._replace(level=LATCHED) for chip in self._latched}
        records = [
            _record("CardUnhealthy", hardware.name(chip), fault) for chip, fault in sorted(faults.items())
        ]
        records += [
            _record("CardNetworkUnhealthy", hardware.name(chip), fault) for chip, fault in network.items()
        ]
        key = f"huawei.com/{chip_type}"
        devices = {
            key: _names(hardware, set(hardware.chips) - unhealthy - busy),
            f"{key}-Unhealthy": _names(hardware, unhealthy),
            # The real plugin files a plain 310's faults under the 310P's key.
            f"{key}{'P' if chip_type == 'Ascend310' else ''}-Fault": helpers.compact(records),
        }
        if chip_type == "Ascend910":
            devices[f"{key}-NetworkUnhealthy"] = _names(hardware, {*network, *self._resetting})
            devices[f"{key}-Recovering"] = _names(hardware, self._resetting)
        return dict(sorted(devices.items()))


def pod_annotations(hardware: Hardware, units: Sequence[tuple[int, int]]) -> dict[str, str]:
    """`units` are the chips that the pod gets, each with the number of a part of it."""
    chip, part = units[0]
    match hardware.machine.split:
        case Split.STATIC:
            return {}
        case Split.DYNAMIC:
            device = f"{hardware.machine.chip_type}-{len(units)}c-{100 + part}-{chip}_0"
            return {helpers.REAL_DEVICES: device, hardware.resource: f"{chip}-vir{len(units):02}"}
        case Split.SHARED:
            devices = ",".join(f"{hardware.name(chip)}-{part}" for chip, part in units)
        case None:
            devices = _names(hardware, (chip for chip, _ in units))
    return dict.fromkeys((helpers.REAL_DEVICES, "huawei.com/kltDev", hardware.resource), devices)


def published_faults(config_map: Json) -> list[Json]:
    devices = json.loads(config_map["data"]["DeviceInfoCfg"])["DeviceInfo"]["DeviceList"]
    return [
        record for key, value in devices.items() if key.endswith("-Fault") for record in json.loads(value)
    ]


def fault_record(category: str, device: str, code: str, level: str, raised: int) -> Json:
    return {
        "fault_type": category,
        "npu_name": device,
        **dict.fromkeys(("large_model_fault_level", "fault_level", "fault_handling"), level),
        "fault_code": code,
        "fault_time_and_level_map": {code: {"fault_time": raised, "fault_level": level}} if code else {},
    }


def _record(category: str, device: str, fault: Fault) -> Json:
    return fault_record(category, device, *fault)


def _config_map(node: str, report: Json) -> Json:
    info = {"DeviceList": report["devices"], "UpdateTime": int(time.time())}
    content = {"DeviceInfo": info, "SuperPodID": -2, "ServerIndex": -2, "CheckCode": helpers.check_code(info)}
    data = {"DeviceInfoCfg": helpers.compact(content), LATCHED: report[LATCHED]}
    # Always, as on an A3: ClusterD drops an update that brings the key in.
    if "huawei.com/Ascend910" in report["devices"]:
        data["SwitchInfoCfg"] = helpers.compact(_switch_info(report["switch"]))
    return helpers.config_map(NAMESPACE, NAME_PREFIX + node, "mx-consumer-cim", data)


def _switch_info(fault: Fault | None) -> Json:
    if fault is None:
        return {"FaultCode": [], "FaultLevel": "", "UpdateTime": 0, "NodeStatus": "Healthy"}
    event = {
        "AssembledFaultCode": f"[0x{int(fault.code, 16):08x},na,na,na]",
        "AlarmRaisedTime": fault.time_ms,
    }
    return {
        "FaultCode": [helpers.compact(event)],
        "FaultLevel": fault.level,
        "UpdateTime": fault.time_ms // 1000,
        "NodeStatus": _SWITCH_STATUS.get(fault.level, "UnHealthy"),
    }


def _names(hardware: Hardware, chips: Iterable[int]) -> str:
    return ",".join(sorted(map(hardware.name, chips)))
