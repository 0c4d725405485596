"""The steps of the demo.

Each step waits until the expected result appears in the cluster. The step fails after a timeout.
"""

import shlex
import tempfile
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import Any

from rich.console import Console

from reconciler.cluster.pods import Pod
from reconciler.commands.demo.environment import DemoEnvironment
from reconciler.commands.demo.upgrade import upgrade_pool
from reconciler.core.errors import Failure
from reconciler.core.objects import dig
from reconciler.core.quantities import amounts
from reconciler.core.resources import DEPLOYMENTS, NODES
from reconciler.core.wording import count
from reconciler.desired.source import new_repository
from reconciler.kube.client import Client
from reconciler.report.status import Status
from reconciler.report.text import line
from reconciler.sandbox import binaries, lifecycle
from reconciler.sandbox.settings import SandboxSettings
from reconciler.targets.selection import loader_for
from reconciler.workloads.declared import DeclaredWorkload

_NAMESPACE = "serving"
_POOL = "a2"
_JOB = "chat"
_JOB_FILE = "desired-state/jobs/chat.yaml"


def run_demo(
    bin_dir: Path | None,
    folder: Path | None,
    out: Console,
    err: Console,
    run: Callable[[Coroutine[Any, Any, None]], None],
    *,
    keep: bool,
    speed: int,
) -> None:
    """Start a sandbox, and run all the steps of the demo in the sandbox.

    The argument `run` is a function that runs a coroutine until the coroutine ends or the user presses
    Ctrl-C. If `keep` is true, the sandbox keeps running after the demo. The simulated nodes are `speed`
    times faster than real ones.
    """
    programs = binaries.locate(bin_dir, err)
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="reconciler-demo-") as scratch, ExitStack() as stack:
        sandbox = lifecycle.sandbox_folder(folder if keep else Path(scratch) / "sandbox")
        demo = DemoEnvironment(sandbox, out, keep=keep)
        with demo.scene("Start a real Kubernetes control plane, with simulated Ascend nodes") as confirm:
            example = Path(scratch) / "example"
            new_repository.start_repository(example, new_repository.example_files())
            desired = loader_for(str(example), None, None, None, None).load()
            machines = lifecycle.machines_of(desired.pools.values(), speed=speed)
            stack.enter_context(
                lifecycle.running_sandbox(
                    sandbox, SandboxSettings(bin_dir=programs, machines=machines), keep=keep
                )
            )
            demo.create_repository(example)
            chips = sum(machine.chips for machine in machines)
            confirm(f"{count(len(machines), 'node')} with {chips} chips are up")
        workloads = filter(None, map(DeclaredWorkload.of, desired.manifests))
        replicas = {workload.manifest.key.name: workload.npu_pods for workload in workloads}
        run(_run_scenes(demo, sandbox.kubeconfig, replicas))
    ending = (
        " The sandbox and the reconciler are still running." if keep else " The sandbox has been deleted."
    )
    out.print(line((f"All steps succeeded in {time.monotonic() - started:.0f} s.", "bold"), ending))
    if not keep:
        out.print("To keep the sandbox and its status page, run: reconciler demo --keep")
        return
    where = f" --dir {shlex.quote(str(folder))}" if folder else ""
    for label, value in {
        "Status page": demo.status_page,
        "Fail a chip": f"reconciler sandbox fault {machines[0].name} 0{where}",
        "Repository": str(demo.repo),
        "For kubectl": f"export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}",
        "Clean up": f"reconciler sandbox down{where}",
    }.items():
        out.print(line((f"{label:13}", "dim"), value))


async def _run_scenes(demo: DemoEnvironment, kubeconfig: Path, replicas: dict[str, int]) -> None:
    async with Client.connect(str(kubeconfig), None) as client:
        await _Scenes(demo, client, replicas).run()


class _Scenes:
    """The steps of the demo that run after the sandbox has started."""

    def __init__(self, demo: DemoEnvironment, client: Client, replicas: dict[str, int]) -> None:
        self._demo = demo
        self._client = client
        self._replicas = replicas  # the replica count that git declares for each workload

    async def run(self) -> None:
        await self._plan()
        await self._first_sync()
        async with AsyncExitStack() as stack:
            with self._demo.scene("Start the reconciler") as confirm:
                await stack.enter_async_context(self._demo.running_daemon("--rev", "main"))
                await self._demo.show_log(until="synced")
                await self._until(
                    "the reconciler is the holder of the sync Lease and the remediation Lease",
                    lambda status: status.fault_leader and status.applications[0].leader,
                )
                confirm("the reconciler is the leader, and watches git, the cluster and the chips")
            await self._commit()
            await self._drift()
            await self._heal(*await self._fault())
            await self._upgrade()

    async def _plan(self) -> None:
        with self._demo.scene("Plan: what would the repository do to this cluster?") as confirm:
            await self._demo.reconciler("plan", expect=1)
            if await self._client.get(DEPLOYMENTS, _NAMESPACE, _JOB):
                raise Failure("demo", "`reconciler plan` changed the cluster, which it must never do")
            confirm("the plan lists the changes, and nothing has been applied")

    async def _first_sync(self) -> None:
        with self._demo.scene("Sync for the first time") as confirm:
            await self._demo.reconciler("sync", last_line_only=True)
            status = await self._until_serving()
            confirm(f"{count(len(_ready_pods(status)), 'replica')} are Ready on their chips")
            self._demo.show_fleet(status)

    async def _commit(self) -> None:
        demo = self._demo
        before = self._replicas[_JOB]
        with demo.scene(f"A commit scales {_JOB}; the commit is reviewed, then merged") as confirm:
            self._replicas[_JOB] += 1
            file = demo.repo / _JOB_FILE
            demo.git("switch", "--create", "scale-up")
            file.write_text(file.read_text().replace(f"replicas: {before}", f"replicas: {before + 1}"))
            demo.git("commit", "--all", f"--message=Scale {_JOB} up")
            demo.git("switch", "main")
            await demo.reconciler("plan", "--rev", "scale-up", expect=1)
            demo.show_command("git", "merge", "scale-up")
            demo.git("merge", "scale-up")
            status = await self._until_serving()
            await demo.show_log(until="synced")
            confirm(f"{_JOB} has {before + 1} Ready replicas")
            demo.show_fleet(status)

    async def _drift(self) -> None:
        declared = self._replicas[_JOB]
        with self._demo.scene(
            f"Somebody edits {_JOB} by hand, from {declared} replicas to {declared + 2}"
        ) as confirm:
            patch = {"metadata": {"namespace": _NAMESPACE, "name": _JOB}, "spec": {"replicas": declared + 2}}
            await self._client.merge(DEPLOYMENTS, patch, manager="by-hand")

            async def reverted() -> bool:
                return bool(
                    dig(await self._client.get(DEPLOYMENTS, _NAMESPACE, _JOB), "spec", "replicas") == declared
                )

            await self._demo.until("the manual edit of the Deployment is reverted", reverted)
            await self._demo.show_log(until="synced")
            confirm(f"{_JOB} is back to {declared} replicas, as git declares")

    async def _fault(self) -> tuple[str, str]:
        """Simulate a fault on one chip, and check that only the pod on that chip is moved.

        Return the names of the node and the chip.
        """
        demo = self._demo
        before = _ready_pods(await self._until_serving(settled=True))
        faulted_pod = min(
            (pod for pod in before.values() if pod.name.startswith(_JOB)),
            key=lambda pod: (pod.node, pod.devices),
        )
        chip = faulted_pod.devices[-1]
        with demo.scene(f"A chip fails while pod {faulted_pod.name} is using the chip") as confirm:
            await demo.reconciler("sandbox", "fault", faulted_pod.node, chip)
            await demo.show_log(until="move done")
            status = await self._until_serving()
            after = _ready_pods(status)
            removed = before.keys() - after.keys()
            added = [after[uid] for uid in after.keys() - before.keys()]
            if removed != {faulted_pod.uid} or any(
                pod.node == faulted_pod.node and chip in pod.chips for pod in added
            ):
                raise Failure(
                    "demo",
                    "the pods did not move as expected; "
                    f"only {faulted_pod.name} should have moved, and only to healthy chips",
                )
            confirm(
                f"the replica on the failed chip moved to {added[0].node}; "
                f"the other {len(before) - 1} replicas were not touched"
            )
            await self._until_withheld(faulted_pod.node, chips=1)
            confirm("the kubelet's periodic status update has taken the chip out of the node's allocatable")
            demo.show_fleet(await self._until_serving())
        return faulted_pod.node, chip

    async def _heal(self, node: str, chip: str) -> None:
        with self._demo.scene("The chip recovers") as confirm:
            before = _ready_pods(await self._until_serving())
            await self._demo.reconciler("sandbox", "heal", node, chip)
            await self._until_withheld(node, chips=0)
            status = await self._until(
                "the chip is healthy", lambda status: not any(node.health.faults for node in status.nodes)
            )
            if _ready_pods(status).keys() != before.keys():
                raise Failure(
                    "demo",
                    "a pod was replaced or changed its readiness when the chip recovered; "
                    "the demo expected all pods to stay as they were",
                )
            confirm("the chip is available for new pods, and no pod was moved back")
            self._demo.show_fleet(status)

    async def _upgrade(self) -> None:
        status = await self._until_serving()
        nodes = [node for node in status.nodes if node.pool == _POOL]
        await upgrade_pool(self._demo, self._client, _NAMESPACE, len(nodes))

    async def _until_withheld(self, node: str, chips: int) -> None:
        """Wait until the kubelet leaves `chips` chips out of `allocatable`, and the node has no taint."""

        async def is_updated() -> bool:
            body = await self._client.get(NODES, "", node)
            capacity, allocatable = (
                sum(amounts(dig(body, "status", field)).values()) for field in ("capacity", "allocatable")
            )
            return capacity - allocatable == chips and not dig(body, "spec", "taints")

        await self._demo.until(
            f"node {node} has no taint, and has {count(chips, 'chip')} not allocatable", is_updated
        )

    async def _until_serving(self, *, settled: bool = False) -> Status:
        """Wait until all declared replicas are Ready.

        If `settled` is true, first wait until the demo's Deployment has finished scaling.
        """

        async def scaled() -> bool:
            body = await self._client.get(DEPLOYMENTS, _NAMESPACE, _JOB)
            seen = dig(body, "status", "observedGeneration") == dig(body, "metadata", "generation")
            return bool(seen and dig(body, "status", "replicas") == self._replicas[_JOB])

        if settled:
            await self._demo.until(f"the Deployment {_JOB} is back to its declared replica count", scaled)
        wanted = sum(self._replicas.values())
        return await self._until(
            f"{wanted} replicas are Ready", lambda status: len(_ready_pods(status)) == wanted
        )

    async def _until(self, description: str, condition: Callable[[Status], object]) -> Status:
        return await self._demo.until_status(self._client, description, condition)


def _ready_pods(status: Status) -> dict[str, Pod]:
    """Return the Ready pods that use chips, keyed by the pod's UID."""
    pods = (user.pod for node in status.nodes for chip in node.chips for user in chip.pods)
    return {pod.uid: pod for pod in pods if pod.ready and not pod.terminating}
