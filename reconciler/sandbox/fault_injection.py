"""Breaks and heals simulated chips and nodes. Each call returns once the cluster shows the change."""

import asyncio
import json
import re
import time
from collections.abc import Mapping

from reconciler.core.errors import Failure
from reconciler.core.objects import annotations_of, condition, dig
from reconciler.core.resources import CONFIG_MAPS, NODES
from reconciler.core.wording import suggestion
from reconciler.kube.client import Client
from reconciler.kube.informer import Informer
from reconciler.sandbox.simulated import device_plugin, noded
from reconciler.sandbox.simulated.hardware import FAULTS, INVENTORY, Fault, Hardware, Kind, Spot, fault_patch

_PUBLISH_TIMEOUT = 30
_FLAP_PAUSE = 1


async def fault(
    client: Client,
    node: str,
    chip: str | None,
    kind: Kind,
    code: str | None,
    level: str | None,
    flaps: int = 0,
) -> str:
    """Gives a line that says what is now wrong. With `flaps`, it fails and heals that many times."""
    usual_code, levels = FAULTS[kind]
    code, level = code or usual_code, level or levels[0]
    if level not in levels:
        raise Failure("sandbox", f"a {kind} fault has no level {level}; {suggestion(level, levels)}")
    if not re.fullmatch("(0[xX])?[0-9a-fA-F]{1,16}", code):
        raise Failure("sandbox", f"{code} is not a fault code; write hexadecimal, such as {usual_code}")
    if kind.of_a_chip != (chip is not None):
        fix = "name the CHIP, or give --kind node, switch or lost" if kind.of_a_chip else "leave out CHIP"
        raise Failure(
            "sandbox", f"a {kind} fault is {'one chip' if kind.of_a_chip else 'the whole node'}'s; {fix}"
        )
    [hardware] = await _machines(client, node)
    spot = Spot(kind, _chip_number(hardware, chip) if chip else 0)
    if kind in (Kind.NETWORK, Kind.SWITCH) and hardware.machine.chip_type != "Ascend910":
        raise Failure("sandbox", f"only a node with 910s can have a {kind} fault; choose another than {node}")
    for flap in range(max(flaps, 1)):
        await asyncio.sleep(_FLAP_PAUSE if flap else 0)
        await _set(client, hardware, {spot: Fault(f"{int(code, 16):X}", level, int(time.time() * 1000))})
        if flaps:
            await asyncio.sleep(_FLAP_PAUSE)
            await _set(client, hardware, {spot: None})
    place = _place(hardware, spot)
    return f"{place} reported {level} and healed, {flaps} times." if flaps else f"{place} reports {level}."


async def heal(client: Client, node: str | None = None, chip: str | None = None) -> list[str]:
    """Heals one chip, one node or all. Gives a line for each thing that was faulted."""
    lines = {}
    for hardware in await _machines(client, node):
        number = _chip_number(hardware, chip) if chip else None
        spots = sorted(
            spot
            for spot in hardware.faults
            if number is None or (spot.kind.of_a_chip and spot.chip == number)
        )
        if spots:
            await _set(client, hardware, dict.fromkeys(spots))
        for spot in spots:
            latched = hardware.faults[spot].level == device_plugin.LATCHED
            state = "has no fault, and stays latched until: reconciler release" if latched else "is healthy."
            lines[_place(hardware, spot)] = f"{_place(hardware, spot)} {state}"
    return list(lines.values())


def _place(hardware: Hardware, spot: Spot) -> str:
    return f"{hardware.node} {hardware.name(spot.chip)}" if spot.kind.of_a_chip else hardware.node


async def _machines(client: Client, node: str | None) -> list[Hardware]:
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
    raise Failure(
        "sandbox",
        f"{hardware.node} has no chip {chip}; {f'use 0 to {chips - 1}' if chips else 'it has none'}",
    )


async def _set(client: Client, hardware: Hardware, faults: Mapping[Spot, Fault | None]) -> None:
    now = Hardware.of(await client.merge(NODES, fault_patch(hardware.node, faults)))
    assert now
    silent = Spot(Kind.LOST) in now.faults  # it will publish the rest when it is back
    deadline = time.monotonic() + _PUBLISH_TIMEOUT
    for spot, fault in faults.items():
        while not (silent and spot.kind is not Kind.LOST) and not await _is_shown(
            client, hardware, spot, fault
        ):
            if time.monotonic() > deadline:
                raise Failure(
                    "sandbox", f"{hardware.node} did not publish the change; see the sandbox's supervisor.log"
                )
            await asyncio.sleep(0.05)


async def _is_shown(client: Client, hardware: Hardware, spot: Spot, fault: Fault | None) -> bool:
    if spot.kind in (Kind.LOST, Kind.MISSING):
        node = await client.get(NODES, "", hardware.node) or {}
        if spot.kind is Kind.LOST:
            return (condition(node, "Ready").get("status") == "True") == (fault is None)
        return (hardware.name(spot.chip) in json.loads(annotations_of(node)[INVENTORY])) == (fault is None)
    if spot.kind is Kind.NODE:
        text = dig(
            await client.get(CONFIG_MAPS, noded.NAMESPACE, noded.NAME_PREFIX + hardware.node),
            "data",
            "NodeInfo",
        )
        return f'"{fault.level}"' in (text or "") if fault else text is None
    report = await client.get(CONFIG_MAPS, device_plugin.NAMESPACE, device_plugin.NAME_PREFIX + hardware.node)
    if spot.kind is Kind.SWITCH:
        text = dig(report, "data", "SwitchInfoCfg")
        return bool(json.loads(text)["FaultLevel"] == (fault.level if fault else ""))
    category = "CardUnhealthy" if spot.kind is Kind.CHIP else "CardNetworkUnhealthy"
    records = device_plugin.published_faults(report) if report else []
    times = [
        entry["fault_time"]
        for each in records
        if (each["npu_name"], each["fault_type"]) == (hardware.name(spot.chip), category)
        for entry in each["fault_time_and_level_map"].values()
    ]
    return times == ([fault.time_ms] if fault else [])
