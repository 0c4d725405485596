"""Lets the sandbox's commands find the simulated nodes, and wait for them."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from reconciler.core.errors import Failure
from reconciler.core.resources import NODES
from reconciler.core.wording import suggestion
from reconciler.kube.client import Client
from reconciler.kube.informer import Informer
from reconciler.sandbox.simulated.hardware import Hardware

_TIMEOUT = 30


async def load_hardware(client: Client, node: str | None) -> list[Hardware]:
    """Return the hardware of one simulated node, or of all simulated nodes if `node` is None."""
    nodes = Informer(client, NODES, Hardware.of)
    await nodes.load()
    machines = {hardware.node: hardware for hardware in nodes.items.values()}
    if node is None:
        return list(machines.values())
    if node not in machines:
        raise Failure("sandbox", f"the sandbox has no node {node}; {suggestion(node, machines)}")
    return [machines[node]]


def earlier_release_error(action: str) -> Failure:
    """Return the error for a sandbox that still runs the simulator of an earlier release."""
    return Failure(
        "sandbox",
        f"this sandbox was started by an earlier release, which cannot {action}; "
        "run `reconciler sandbox down`, and then `reconciler sandbox up`",
    )


async def wait_for(check: Callable[[], Awaitable[bool]], problem: str, expected_seconds: float) -> None:
    """Wait until `check` returns true. If that takes much longer than expected, fail with `problem`."""
    timeout = expected_seconds + _TIMEOUT
    deadline = time.monotonic() + timeout
    while not await check():
        if time.monotonic() > deadline:
            raise Failure(
                "sandbox", f"{problem} within {timeout:.0f}s; see run/supervisor.log in the sandbox's folder"
            )
        await asyncio.sleep(0.05)
