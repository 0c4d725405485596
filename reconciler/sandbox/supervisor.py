"""The process that runs a sandbox: `python -m reconciler.sandbox.supervisor FOLDER LOCK_FD`.

The supervisor writes `ready`, or the reason for a failure, to standard output. The sandbox stops when the
parent process closes the supervisor's standard input. To keep the sandbox running, the parent first writes a
line to that input. The signal SIGUSR1 makes the supervisor restart the API server.
"""

import asyncio
import logging
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from reconciler.core.concurrency import for_each, gather_or_cancel
from reconciler.core.errors import finding_of
from reconciler.core.resources import NODES
from reconciler.kube.client import Client
from reconciler.sandbox.control_plane import SIMULATOR_USER, ControlPlane
from reconciler.sandbox.settings import SandboxFolder, SandboxSettings, SimulatedPart
from reconciler.sandbox.simulated.hardware import node_manifest
from reconciler.sandbox.simulator import Simulator

log = logging.getLogger(__name__)


async def supervise(home: SandboxFolder, settings: SandboxSettings, plane: ControlPlane) -> None:
    """Start the control plane, create the nodes, and run the simulator until this task is cancelled."""
    _cancel_on_signal_or_parent_exit()
    await plane.start()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, plane.restart_api_server)
    async with Client.connect(str(home.kubeconfig_of(SIMULATOR_USER))) as client:
        await for_each(settings.machines, lambda machine: client.create(NODES, node_manifest(machine)))
        if settings.without == set(SimulatedPart):
            await _report_ready_and_monitor(plane)
        else:
            simulator = Simulator(client, home, settings)
            await gather_or_cancel(simulator.run(), _report_ready_and_monitor(plane, simulator.started))


async def _report_ready_and_monitor(plane: ControlPlane, started: asyncio.Event | None = None) -> None:
    if started:
        await started.wait()
    _write_to_parent("ready")
    while True:
        plane.check_processes()
        await asyncio.sleep(0.5)


def _cancel_on_signal_or_parent_exit() -> None:
    loop = asyncio.get_running_loop()
    task = asyncio.current_task()
    assert task

    def on_stdin() -> None:
        loop.remove_reader(0)
        if not os.read(0, 64):
            task.cancel()

    loop.add_reader(0, on_stdin)
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(signal_number, task.cancel)


def _write_to_parent(text: str) -> None:
    with suppress(BrokenPipeError):
        os.write(1, text.encode() + b"\n")


def main(root: str, lock: str) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    home = SandboxFolder(Path(root))
    settings = SandboxSettings.model_validate_json(home.settings.read_bytes())
    plane = ControlPlane(home, settings, int(lock))
    try:
        asyncio.run(supervise(home, settings, plane))
    except asyncio.CancelledError:
        log.info("the sandbox has stopped")
    except Exception as failure:
        log.exception("the sandbox has failed")
        _write_to_parent(finding_of(failure).message)
    finally:
        plane.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
