"""Injects and heals faults of simulated chips and nodes.

Each function returns only when the simulated components have published the change. The node's
`allocatable` follows later, as it does on a real node.
"""

import asyncio
import json
import re
import time
from collections.abc import Callable, Mapping
from functools import partial

from reconciler.core.errors import Failure
from reconciler.core.objects import Json, annotations_of, condition, dig
from reconciler.core.resources import CONFIG_MAPS, NODES
from reconciler.core.wording import count, suggestion
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import huawei_cloud, noded, plugin_formats
from reconciler.sandbox.simulated.hami import plugin as hami_plugin
from reconciler.sandbox.simulated.hardware import (
    CHIPS_ANNOTATION,
    CODE_AND_LEVELS,
    HARMLESS_LEVELS,
    FaultKind,
    FaultLocation,
    Hardware,
    InjectedFault,
    Program,
    fault_patch,
)
from reconciler.sandbox.simulated_nodes import earlier_release_error, load_hardware, wait_for

_FLAP_PAUSE = 1
_USE_A_CONDITION = "set a node condition with `reconciler sandbox condition`"
# The kinds of fault that a stack does not report, with what to do instead.
_UNREPORTED_KINDS = {
    "MindCluster": {},
    "HAMi": {
        FaultKind.NETWORK: "use --kind chip",
        FaultKind.DROPPED: "use --kind missing",
        FaultKind.NODE: _USE_A_CONDITION,
        FaultKind.SWITCH: _USE_A_CONDITION,
    },
    "HuaweiCloud": {FaultKind.NODE: _USE_A_CONDITION, FaultKind.SWITCH: _USE_A_CONDITION},
}


async def inject(
    client: Client,
    node: str,
    chip: str | None,
    kind: FaultKind,
    code: str | None,
    level: str | None,
    flaps: int,
    note: Callable[[str], None],
) -> str:
    """Inject a fault into a simulated chip or node, and return a line of output that describes the fault.

    If `flaps` is greater than 0, inject and heal the fault `flaps` times. `note` is called with a line of
    text before a long wait, and for anything else that may surprise the user.
    """
    is_level_given = level is not None
    code, level = _checked_code_and_level(kind, code, level)
    if kind.is_chip_fault and chip is None:
        raise Failure(
            "sandbox",
            f"a {kind} fault affects one chip, but no chip was given; "
            "add the CHIP argument, or set --kind to `node`, `switch` or `lost`",
        )
    if not kind.is_chip_fault and chip is not None:
        raise Failure(
            "sandbox", f"--kind {kind} affects the whole node, but a chip was given; remove the CHIP argument"
        )
    [hardware] = await load_hardware(client, node)
    location = FaultLocation(kind, _chip_number(hardware, chip) if chip else 0)
    _check_kind(hardware, kind)
    if remark := _remark_on(hardware, kind):
        note(remark)
    has_default_level = kind is FaultKind.CHIP and not is_level_given and not hardware.is_from_earlier_release
    for flap in range(max(flaps, 1)):
        await asyncio.sleep(_FLAP_PAUSE if flap else 0)
        fault = InjectedFault(f"{int(code, 16):X}", level, int(time.time() * 1000), has_default_level)
        hardware = await _set_faults(client, hardware, {location: fault})
        if flaps:
            await asyncio.sleep(_FLAP_PAUSE)
            await _set_faults(client, hardware, {location: None})
    place = _describe_location(hardware, location)
    if flaps:
        return f"A {level} fault was injected into {place} and healed, {count(flaps, 'time')} in total."
    if kind is FaultKind.SILENT:
        return f"{place} has a defect that no report shows. A Job that gets the chip fails."
    if obstacle := _why_not_published(hardware, location):
        return f"{place} has a {level} fault, which is not reported while {obstacle}."
    if kind.is_chip_fault and hardware.machine.stack != "MindCluster":
        return f"{place} {_effect_without_levels(hardware, kind, level)}."
    if kind is FaultKind.CHIP:  # the plugin may have given the fault another level
        records = _records(await _device_info(client, hardware), hardware, location)
        level = next((record["fault_level"] for record in records if record["fault_code"]), level)
    return f"{place} reports {level}."


async def heal(client: Client, node: str | None = None, chip: str | None = None) -> list[str]:
    """Remove the injected faults, and return a line of output for each healed chip or node.

    If `chip` is None, heal the whole node. If `node` is None too, heal all nodes.
    """
    lines = {}
    for hardware in await load_hardware(client, node):
        number = _chip_number(hardware, chip) if chip else None
        locations = sorted(
            location
            for location in hardware.faults
            if number is None or (location.kind.is_chip_fault and location.chip == number)
        )
        if not locations:
            continue
        healed = await _set_faults(client, hardware, dict.fromkeys(locations))
        for location in locations:
            place = _describe_location(hardware, location)
            if obstacle := _why_not_published(healed, location):
                lines[place] = f"{place} has no fault any more, but that is not reported while {obstacle}."
            elif await _stays_unhealthy(client, healed, location):
                lines[place] = (
                    f"{place} has no fault any more, but HAMi's plugin reports it as unhealthy until you "
                    f"run: reconciler sandbox restart {hardware.node} plugin"
                )
            elif location.kind.is_chip_fault and await _is_latched(client, hardware, location.chip):
                lines[place] = (
                    f"{place} has no fault any more, but is still marked {plugin_formats.LATCHED}: "
                    "the Device Plugin keeps the chip out of service until you run `reconciler release`."
                )
            else:
                lines[place] = f"{place} is healthy."
    return list(lines.values())


def _check_kind(hardware: Hardware, kind: FaultKind) -> None:
    """Raise `Failure` if a node cannot have or cannot report a fault of this kind."""
    node, stack = hardware.node, hardware.machine.stack
    if fix := _UNREPORTED_KINDS[stack].get(kind):
        title = "Huawei Cloud" if stack == "HuaweiCloud" else stack
        raise Failure("sandbox", f"{node} runs {title}, whose simulation reports no {kind} fault; {fix}")
    needs_ports = kind in (FaultKind.NETWORK, FaultKind.SWITCH)
    if needs_ports and stack == "MindCluster" and not hardware.has_training_chips:
        raise Failure(
            "sandbox", f"a {kind} fault needs Ascend910 chips, and {node} has none; choose another node"
        )
    if (kind is FaultKind.DROPPED and hardware.is_from_earlier_release) or (
        kind is FaultKind.SILENT and not hardware.knows_silent_faults
    ):
        raise earlier_release_error(f"simulate --kind {kind}")


def _effect_without_levels(hardware: Hardware, kind: FaultKind, level: str) -> str:
    """Say how HAMi or Huawei Cloud shows a chip's fault. Their reports have neither levels nor codes."""
    if hardware.machine.stack == "HAMi":
        return "is no longer reported" if kind is FaultKind.MISSING else "is reported as unhealthy"
    if level in HARMLESS_LEVELS:
        return f"has a {level} fault, which Huawei Cloud does not report"
    return f"has a fault, and the node's condition {huawei_cloud.CONDITIONS_BY_KIND[kind]} is True"


def _checked_code_and_level(kind: FaultKind, code: str | None, level: str | None) -> tuple[str, str]:
    """Return a fault's code and level, or the defaults of its kind. Raise `Failure` if one is invalid."""
    default_code, levels = CODE_AND_LEVELS[kind]
    code = code or default_code
    level = level or levels[0]
    if level not in levels:
        raise Failure(
            "sandbox", f"{level} is not a valid level for a {kind} fault; {suggestion(level, levels)}"
        )
    if not re.fullmatch("(0[xX])?[0-9a-fA-F]{1,16}", code):
        raise Failure(
            "sandbox", f"{code} is not a fault code; write it in hexadecimal, such as {default_code}"
        )
    return code, level


def _remark_on(hardware: Hardware, kind: FaultKind) -> str:
    if hardware.is_from_earlier_release:
        return ""
    delays = hardware.machine.delays
    if kind is FaultKind.LOST and not hardware.is_lost:
        return f"Waiting {delays.node_lost:g}s, until the control plane misses the node's heartbeats..."
    is_reporting = not hardware.is_lost and Program.PLUGIN not in hardware.stopped
    if kind is FaultKind.CHIP and is_reporting and hardware.machine.stack == "HAMi":
        return f"Waiting up to {delays.hami_report:g}s, until HAMi's plugin reports again..."
    if kind is FaultKind.NETWORK and is_reporting and hardware.machine.stack == "MindCluster":
        return (
            f"Waiting {delays.link_down:g}s, until the Device Plugin raises the level from NotHandleFault..."
        )
    if kind is FaultKind.SWITCH and hardware.machine.family != "A3":
        return f"Only an A3 has switches, so a real node like {hardware.node} never reports this fault."
    return ""


def _why_not_published(hardware: Hardware, location: FaultLocation) -> str:
    """Return what keeps a change of the fault at `location` from being published, or "" if nothing does."""
    if location.kind is FaultKind.LOST:
        is_healed = location not in hardware.faults
        return "the kubelet is stopped" if is_healed and Program.KUBELET in hardware.stopped else ""
    if location.kind is FaultKind.SILENT:
        return ""
    if hardware.is_lost:
        return "the node is lost"
    if location.kind is FaultKind.NODE:
        return "NodeD has no running pod" if noded.PROGRAM in hardware.without_pod else ""
    if Program.PLUGIN in hardware.stopped:
        return "the Device Plugin is stopped"
    return "the Device Plugin has no running pod" if Program.PLUGIN in hardware.without_pod else ""


def _describe_location(hardware: Hardware, location: FaultLocation) -> str:
    return f"{hardware.node} {hardware.name(location.chip)}" if location.kind.is_chip_fault else hardware.node


def _chip_number(hardware: Hardware, chip: str) -> int:
    chips = hardware.machine.chips
    for number in range(chips):
        if chip in (str(number), hardware.name(number)):
            return number
    fix = f"use 0 to {chips - 1} as the chip number" if chips else "choose a node that has chips"
    raise Failure("sandbox", f"{hardware.node} has no chip {chip}; {fix}")


async def _set_faults(
    client: Client, hardware: Hardware, faults: Mapping[FaultLocation, InjectedFault | None]
) -> Hardware:
    """Set or remove faults on a simulated node, and wait until the simulated components report the change.

    The faults are written to the Node's annotations. A value of None in `faults` removes that fault.
    Return the hardware as it is after the change.
    """
    updated = Hardware.of(await client.merge(NODES, fault_patch(hardware.node, faults)))
    assert updated
    delays = hardware.machine.delays
    expected_seconds = {FaultKind.LOST: delays.node_lost, FaultKind.NETWORK: delays.link_down}
    if hardware.machine.stack == "HAMi":
        expected_seconds[FaultKind.CHIP] = delays.hami_report
    for location, fault in faults.items():
        if location.kind is not FaultKind.SILENT and not _why_not_published(updated, location):
            await wait_for(
                partial(_is_published, client, hardware, location, fault),
                f"{hardware.node} did not report the change to its faults",
                expected_seconds.get(location.kind, delays.device_info),
            )
    return updated


async def _is_published(
    client: Client, hardware: Hardware, location: FaultLocation, fault: InjectedFault | None
) -> bool:
    """Return whether the simulated components report `fault` at `location`.

    If `fault` is None, return whether the components report no fault at `location`.
    """
    node = await client.get(NODES, "", hardware.node) or {}
    if location.kind is FaultKind.LOST:
        is_ready = condition(node, "Ready").get("status") == "True"
        return not is_ready if fault else is_ready
    if hardware.machine.stack == "HAMi":
        return hami_plugin.has_reported(node, location)
    if hardware.machine.stack == "HuaweiCloud":
        return huawei_cloud.has_reported(node, location.kind)
    if location.kind.is_chip_fault:
        if hardware.name(location.chip) not in json.loads(annotations_of(node)[CHIPS_ANNOTATION]):
            # The plugin reports nothing about a chip that it did not find. It finds a chip that has returned.
            current = Hardware.of(node)
            return current is not None and location.chip not in current.chips
        if location.kind is FaultKind.MISSING:
            return fault is None
    if location.kind is FaultKind.NODE:
        text = dig(
            await client.get(CONFIG_MAPS, noded.NAMESPACE, noded.NAME_PREFIX + hardware.node),
            "data",
            "NodeInfo",
        )
        return f'"{fault.level}"' in (text or "") if fault else text is None
    report = await _device_info(client, hardware)
    if location.kind is FaultKind.SWITCH:
        switch = json.loads(dig(report, "data", "SwitchInfoCfg") or "{}")
        return bool(switch.get("FaultLevel", "") == (fault.level if fault else ""))
    records = _records(report, hardware, location)
    levels = {record["fault_level"] for record in records}
    times = [
        entry["fault_time"] for record in records for entry in record["fault_time_and_level_map"].values()
    ]
    if fault is None:
        return not times
    if location.kind is FaultKind.NETWORK and "NotHandleFault" in levels:
        return False
    is_being_reset = "NormalNPU" in levels
    # A chip has one such record, and a card that has dropped out takes it.
    is_hidden = location.kind is FaultKind.CHIP and location.chip not in hardware.chips
    return fault.time_ms in times or is_being_reset or is_hidden


async def _device_info(client: Client, hardware: Hardware) -> Json | None:
    return await client.get(CONFIG_MAPS, plugin_formats.NAMESPACE, plugin_formats.NAME_PREFIX + hardware.node)


def _records(report: Json | None, hardware: Hardware, location: FaultLocation) -> list[Json]:
    """Return the records of a device-info ConfigMap that are about `location`."""
    category = "CardNetworkUnhealthy" if location.kind is FaultKind.NETWORK else "CardUnhealthy"
    return [
        record
        for record in (plugin_formats.published_faults(report) if report else [])
        if (record["npu_name"], record["fault_type"]) == (hardware.name(location.chip), category)
    ]


async def _stays_unhealthy(client: Client, hardware: Hardware, location: FaultLocation) -> bool:
    """Return whether HAMi's plugin still reports a chip that was healed as unhealthy."""
    if hardware.machine.stack != "HAMi" or location.kind is not FaultKind.CHIP:
        return False
    node = await client.get(NODES, "", hardware.node) or {}
    return hami_plugin.reported_health(node, hardware, location.chip) is False


async def _is_latched(client: Client, hardware: Hardware, chip: int) -> bool:
    names = dig(await _device_info(client, hardware), "data", plugin_formats.LATCHED) or ""
    return hardware.name(chip) in names.split(",")
