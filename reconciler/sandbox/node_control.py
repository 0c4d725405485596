"""Stops and starts the programs of a simulated node, reboots the node, and sets its conditions.

Each function returns when the simulated node has done what was asked, with a line of output.
"""

import re
import uuid

from reconciler.core.errors import Failure
from reconciler.core.objects import annotations_of, dig
from reconciler.core.resources import NODES
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.conditions import detected_condition, set_conditions
from reconciler.sandbox.simulated.hardware import (
    DOWN_ANNOTATION,
    Hardware,
    Program,
    reboot_patch,
    stop_patch,
)
from reconciler.sandbox.simulated_nodes import earlier_release_error, load_hardware, wait_for


async def stop(client: Client, node: str, program: Program) -> str:
    """Stop the kubelet or the Device Plugin of a node."""
    hardware = await _load(client, node, program)
    if program in hardware.stopped:
        return f"The {program.description} of {node} is already stopped."
    await _set_stopped(client, hardware, program, stopped=True)
    delays = hardware.machine.delays
    if program is Program.KUBELET:
        effect = f"The node becomes NotReady after {delays.node_lost:g}s."
    elif Program.KUBELET in hardware.stopped:
        effect = "The kubelet is stopped too."
    else:
        effect = f"The node's allocatable chips drop to 0 within {delays.node_status:g}s."
    return f"The {program.description} of {node} is stopped, and the pods keep running. {effect}"


async def start(client: Client, node: str, program: Program) -> str:
    """Start a kubelet or a Device Plugin that was stopped."""
    hardware = await _load(client, node, program)
    if program not in hardware.stopped:
        return f"The {program.description} of {node} is already running."
    await _set_stopped(client, hardware, program, stopped=False)
    return f"The {program.description} of {node} has started.{_effect_of_start(hardware, program)}"


async def restart(client: Client, node: str, program: Program) -> str:
    """Stop the kubelet or the Device Plugin of a node, and start it again."""
    hardware = await _load(client, node, program)
    await _set_stopped(client, hardware, program, stopped=True)
    await _set_stopped(client, hardware, program, stopped=False)
    return f"The {program.description} of {node} has restarted.{_effect_of_start(hardware, program)}"


async def reboot(client: Client, node: str) -> str:
    """Reboot a node. That also brings back a lost node, and starts the programs that were stopped."""
    hardware = await _load(client, node, Program.KUBELET)
    boot_id = str(uuid.uuid4())
    await client.merge(NODES, reboot_patch(node, boot_id))

    async def has_booted() -> bool:
        return bool(dig(await client.get(NODES, "", node), "status", "nodeInfo", "bootID") == boot_id)

    await wait_for(has_booted, f"{node} did not boot", hardware.machine.delays.reboot)
    if not hardware.machine.chips:
        return f"{node} has rebooted."
    return (
        f"{node} has rebooted. Its pods that had chips fail with UnexpectedAdmissionError, "
        f"and it offers no chips for {hardware.machine.delays.node_status:g}s."
    )


async def set_condition(client: Client, node: str, name: str, status: str) -> str:
    """Set a condition of a node, as a node problem detector does."""
    if name == "Ready":
        raise Failure("sandbox", f"the kubelet sets Ready; run: reconciler sandbox fault {node} --kind lost")
    if not re.fullmatch(r"[A-Za-z0-9][\w./-]*", name, re.ASCII):
        raise Failure("sandbox", f"{name!r} is not a type of condition; use a name such as KernelDeadlock")
    await load_hardware(client, node)
    await set_conditions(client, node, [detected_condition(name, status)])
    return f"The condition {name} of {node} is {status}."


async def _load(client: Client, node: str, program: Program) -> Hardware:
    [hardware] = await load_hardware(client, node)
    if hardware.is_from_earlier_release:
        raise earlier_release_error("stop a program or reboot a node")
    if program is Program.PLUGIN and not hardware.machine.chips:
        raise Failure(
            "sandbox", f"{node} has no chips, and so no Device Plugin; choose a node that has chips"
        )
    return hardware


async def _set_stopped(client: Client, hardware: Hardware, program: Program, *, stopped: bool) -> None:
    await client.merge(NODES, stop_patch(hardware.node, program, stopped=stopped))

    async def is_done() -> bool:
        node = await client.get(NODES, "", hardware.node) or {}
        is_down = program in helpers.split_names(annotations_of(node).get(DOWN_ANNOTATION, ""))
        return is_down == stopped

    problem = f"the {program.description} of {hardware.node} did not {'stop' if stopped else 'start'}"
    await wait_for(is_done, problem, hardware.machine.delays.reboot)


def _effect_of_start(hardware: Hardware, program: Program) -> str:
    delays = hardware.machine.delays
    if not hardware.machine.chips:
        return ""
    if hardware.is_lost:
        return f" The node is lost until you run: reconciler sandbox heal {hardware.node}"
    if still_stopped := hardware.stopped - {program}:
        [other] = still_stopped
        return f" The {other.description} is still stopped."
    if program is Program.KUBELET:
        return f" The node offers no chips for {delays.node_status:g}s."
    if hardware.machine.stack != "MindCluster":
        return ""
    return f" It offers every chip as healthy for {delays.all_healthy:g}s."
