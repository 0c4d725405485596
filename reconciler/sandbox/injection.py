"""Breaks and heals simulated chips."""

import asyncio
import re
import time

from reconciler.kube.client import Client
from reconciler.kube.informer import Informer
from reconciler.kube.resources import CONFIG_MAPS, NODES
from reconciler.sandbox import device_plugin
from reconciler.sandbox.hardware import DEFAULT_CODE, DEFAULT_LEVEL, LEVELS, Fault, Hardware, fault_patch
from reconciler.spec.findings import Failure, suggestion

_PUBLISH_TIMEOUT = 30


async def fault(
    client: Client, node: str, chip: str, code: str = DEFAULT_CODE, level: str = DEFAULT_LEVEL
) -> str:
    """Returns the chip's full name once the node's device-info shows the fault."""
    if level not in LEVELS:
        raise Failure("sandbox", f"unknown level {level}; {suggestion(level, LEVELS)}")
    if not re.fullmatch("(0[xX])?[0-9a-fA-F]{1,16}", code):
        raise Failure("sandbox", f"{code} is not a fault code; write hexadecimal, such as {DEFAULT_CODE}")
    [hardware] = await _machines(client, node)
    number = _chip_number(hardware, chip)
    await _set(client, hardware, {number: Fault(f"{int(code, 16):X}", level, int(time.time() * 1000))})
    return hardware.name(number)


async def heal(client: Client, node: str | None = None, chip: str | None = None) -> list[tuple[str, str]]:
    """Heals one chip, one node or all. Returns the nodes and chips that were faulted."""
    healed = []
    for hardware in await _machines(client, node):
        chips = hardware.faults.keys() & ({_chip_number(hardware, chip)} if chip else hardware.faults.keys())
        if chips:
            await _set(client, hardware, dict.fromkeys(chips))
            healed += [(hardware.node, hardware.name(number)) for number in sorted(chips)]
    return healed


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
    for number in range(hardware.chips):
        if chip in (str(number), hardware.name(number)):
            return number
    has = f"use 0 to {hardware.chips - 1}" if hardware.chips else "it has none"
    raise Failure("sandbox", f"{hardware.node} has no chip {chip}; {has}")


async def _set(client: Client, hardware: Hardware, faults: dict[int, Fault | None]) -> None:
    await client.merge(NODES, fault_patch(hardware.node, faults))
    wanted = {
        hardware.name(chip): (fault.code, fault.level) if fault else None for chip, fault in faults.items()
    }
    deadline = time.monotonic() + _PUBLISH_TIMEOUT
    while time.monotonic() < deadline:
        report = await client.get(
            CONFIG_MAPS, device_plugin.NAMESPACE, device_plugin.config_map_name(hardware.node)
        )
        records = device_plugin.published_faults(report) if report else []
        shown = {record["npu_name"]: (record["fault_code"], record["fault_level"]) for record in records}
        if all(shown.get(chip) == fault for chip, fault in wanted.items()):
            return
        await asyncio.sleep(0.05)
    raise Failure("sandbox", f"{hardware.node} did not publish the change; see the sandbox's supervisor.log")
