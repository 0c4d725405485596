"""Injects and heals faults of simulated chips and nodes.

Each function returns only when the simulated components have published the change.
"""

import asyncio
import json
import re
import time
from collections.abc import Mapping

from reconciler.core.errors import Failure
from reconciler.core.objects import annotations_of, condition, dig
from reconciler.core.resources import CONFIG_MAPS, NODES
from reconciler.core.wording import count, suggestion
from reconciler.kube.client import Client
from reconciler.kube.informer import Informer
from reconciler.sandbox.simulated import device_plugin, noded
from reconciler.sandbox.simulated.hardware import (
    CHIPS_ANNOTATION,
    CODE_AND_LEVELS,
    FaultKind,
    FaultLocation,
    Hardware,
    InjectedFault,
    fault_patch,
)

_PUBLISH_TIMEOUT = 30
_FLAP_PAUSE = 1


async def inject(
    client: Client,
    node: str,
    chip: str | None,
    kind: FaultKind,
    code: str | None,
    level: str | None,
    flaps: int = 0,
) -> str:
    """Inject a fault into a simulated chip or node, and return a line of output that describes the fault.

    If `flaps` is greater than 0, inject and heal the fault `flaps` times.
    """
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
    [hardware] = await _load_hardware(client, node)
    location = FaultLocation(kind, _chip_number(hardware, chip) if chip else 0)
    if kind in (FaultKind.NETWORK, FaultKind.SWITCH) and hardware.machine.chip_type != "Ascend910":
        raise Failure(
            "sandbox", f"a {kind} fault needs Ascend910 chips, and {node} has none; choose another node"
        )
    for flap in range(max(flaps, 1)):
        await asyncio.sleep(_FLAP_PAUSE if flap else 0)
        await _set_faults(
            client, hardware, {location: InjectedFault(f"{int(code, 16):X}", level, int(time.time() * 1000))}
        )
        if flaps:
            await asyncio.sleep(_FLAP_PAUSE)
            await _set_faults(client, hardware, {location: None})
    place = _describe_location(hardware, location)
    if flaps:
        return f"A {level} fault was injected into {place} and healed, {count(flaps, 'time')} in total."
    return f"{place} reports {level}."


async def heal(client: Client, node: str | None = None, chip: str | None = None) -> list[str]:
    """Remove the injected faults, and return a line of output for each healed chip or node.

    If `chip` is None, heal the whole node. If `node` is None too, heal all nodes.
    """
    lines = {}
    for hardware in await _load_hardware(client, node):
        number = _chip_number(hardware, chip) if chip else None
        locations = sorted(
            location
            for location in hardware.faults
            if number is None or (location.kind.is_chip_fault and location.chip == number)
        )
        if locations:
            await _set_faults(client, hardware, dict.fromkeys(locations))
        for location in locations:
            place = _describe_location(hardware, location)
            if hardware.faults[location].level == device_plugin.LATCHED:
                lines[place] = (
                    f"{place} has no fault any more, but is still marked {device_plugin.LATCHED}: "
                    "the Device Plugin keeps the chip out of service until you run `reconciler release`."
                )
            else:
                lines[place] = f"{place} is healthy."
    return list(lines.values())


def _describe_location(hardware: Hardware, location: FaultLocation) -> str:
    return f"{hardware.node} {hardware.name(location.chip)}" if location.kind.is_chip_fault else hardware.node


async def _load_hardware(client: Client, node: str | None) -> list[Hardware]:
    """Return the hardware of one simulated node, or of all simulated nodes if `node` is None."""
    nodes = Informer(client, NODES, Hardware.of)
    await nodes.load()
    machines = {hardware.node: hardware for hardware in nodes.items.values()}
    if node is None:
        return list(machines.values())
    if node not in machines:
        raise Failure("sandbox", f"the sandbox has no node {node}; {suggestion(node, machines)}")
    return [machines[node]]


def _chip_number(hardware: Hardware, chip: str) -> int:
    chips = hardware.machine.chips
    for number in range(chips):
        if chip in (str(number), hardware.name(number)):
            return number
    fix = f"use 0 to {chips - 1} as the chip number" if chips else "choose a node that has chips"
    raise Failure("sandbox", f"{hardware.node} has no chip {chip}; {fix}")


async def _set_faults(
    client: Client, hardware: Hardware, faults: Mapping[FaultLocation, InjectedFault | None]
) -> None:
    """Set or remove faults on a simulated node, and wait until the simulated components report the change.

    The faults are written to the Node's annotations. A value of None in `faults` removes that fault.
    """
    updated = Hardware.of(await client.merge(NODES, fault_patch(hardware.node, faults)))
    assert updated
    is_lost = FaultLocation(FaultKind.LOST) in updated.faults
    deadline = time.monotonic() + _PUBLISH_TIMEOUT
    for location, fault in faults.items():
        if is_lost and location.kind is not FaultKind.LOST:
            continue  # a lost node publishes its other faults only after it is healed
        while not await _is_published(client, hardware, location, fault):
            if time.monotonic() > deadline:
                raise Failure(
                    "sandbox",
                    f"{hardware.node} did not report the change to its faults within {_PUBLISH_TIMEOUT}s; "
                    "see run/supervisor.log in the sandbox's folder",
                )
            await asyncio.sleep(0.05)


async def _is_published(
    client: Client, hardware: Hardware, location: FaultLocation, fault: InjectedFault | None
) -> bool:
    """Return whether the simulated components report `fault` at `location`.

    If `fault` is None, return whether the components report no fault at `location`.
    """
    if location.kind in (FaultKind.LOST, FaultKind.MISSING):
        node = await client.get(NODES, "", hardware.node) or {}
        if location.kind is FaultKind.LOST:
            looks_healthy = condition(node, "Ready").get("status") == "True"
        else:
            looks_healthy = hardware.name(location.chip) in json.loads(annotations_of(node)[CHIPS_ANNOTATION])
        return not looks_healthy if fault else looks_healthy
    if location.kind is FaultKind.NODE:
        text = dig(
            await client.get(CONFIG_MAPS, noded.NAMESPACE, noded.NAME_PREFIX + hardware.node),
            "data",
            "NodeInfo",
        )
        return f'"{fault.level}"' in (text or "") if fault else text is None
    report = await client.get(CONFIG_MAPS, device_plugin.NAMESPACE, device_plugin.NAME_PREFIX + hardware.node)
    if location.kind is FaultKind.SWITCH:
        text = dig(report, "data", "SwitchInfoCfg")
        return bool(json.loads(text)["FaultLevel"] == (fault.level if fault else ""))
    category = "CardUnhealthy" if location.kind is FaultKind.CHIP else "CardNetworkUnhealthy"
    records = device_plugin.published_faults(report) if report else []
    times = [
        entry["fault_time"]
        for record in records
        if (record["npu_name"], record["fault_type"]) == (hardware.name(location.chip), category)
        for entry in record["fault_time_and_level_map"].values()
    ]
    return times == ([fault.time_ms] if fault else [])
