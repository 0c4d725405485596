"""The demo's story. Each scene waits to see its outcome in the cluster, and fails without it."""

import shlex
import tempfile
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import Any

from rich.console import Console

from reconciler.cluster.pods import Pod
from reconciler.commands.demo.environment import Stage
from reconciler.core.errors import Failure
from reconciler.core.objects import dig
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

_NAMESPACE, _JOB, _JOB_FILE = "serving", "chat", "desired-state/jobs/chat.yaml"


def run_demo(
    bin_dir: Path | None,
    folder: Path | None,
    out: Console,
    err: Console,
    run: Callable[[Coroutine[Any, Any, None]], None],
    *,
    keep: bool,
) -> None:
    """Run every scene. `run` runs a coroutine until it ends or the user interrupts it."""
    programs = binaries.locate(bin_dir, err)
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="reconciler-demo-") as scratch, ExitStack() as stack:
        home = lifecycle.sandbox_folder(folder if keep else Path(scratch) / "sandbox")
        stage = Stage(home, out, keep=keep)
        with stage.scene("A real Kubernetes control plane, with simulated Ascend nodes") as saw:
            new_repository.start_repository(
                example := Path(scratch) / "example", new_repository.example_files()
            )
            desired = loader_for(str(example), None, None, None, None).load()
            machines = lifecycle.machines_of(desired.pools.values())
            stack.enter_context(
                lifecycle.running_sandbox(
                    home, SandboxSettings(bin_dir=programs, machines=machines), keep=keep
                )
            )
            stage.take_repository(example)
            saw(f"{count(len(machines), 'node')} with {sum(each.chips for each in machines)} chips are up")
        workloads = filter(None, map(DeclaredWorkload.of, desired.manifests))
        replicas = {each.manifest.key.name: each.npu_pods for each in workloads}
        run(_run_scenes(stage, home.kubeconfig, replicas))
    ending = " The sandbox and the loop are still running." if keep else " The sandbox is gone."
    out.print(line((f"Every step happened, in {time.monotonic() - started:.0f} s.", "bold"), ending))
    if not keep:
        out.print("To keep it, with its status page: reconciler demo --keep")
        return
    where = f" --dir {shlex.quote(str(folder))}" if folder else ""
    for what, how in {
        "Status page": stage.status_page,
        "Fail a chip": f"reconciler sandbox fault {machines[0].name} 0{where}",
        "Commit in": str(stage.repo),
        "For kubectl": f"export KUBECONFIG={shlex.quote(str(home.kubeconfig))}",
        "End it all": f"reconciler sandbox down{where}",
    }.items():
        out.print(line((f"{what:13}", "dim"), how))


async def _run_scenes(stage: Stage, kubeconfig: Path, replicas: dict[str, int]) -> None:
    async with Client.connect(str(kubeconfig), None) as client:
        await _Story(stage, client, replicas).tell()


class _Story:
    def __init__(self, stage: Stage, client: Client, replicas: dict[str, int]) -> None:
        self._stage = stage
        self._client = client
        self._replicas = replicas  # what git declares

    async def tell(self) -> None:
        await self._plan()
        await self._first_sync()
        async with AsyncExitStack() as stack:
            with self._stage.scene("Start the loop") as saw:
                await stack.enter_async_context(self._stage.loop("--rev", "main"))
                await self._stage.show_log(until="synced")
                await self._until(
                    "the loop leads", lambda status: status.remediation and status.names[0].leader
                )
                saw("it holds both Leases, and watches git, the cluster and the chips")
            await self._commit()
            await self._drift()
            await self._heal(*await self._fault())

    async def _plan(self) -> None:
        with self._stage.scene("Plan: what would the repository do to this cluster?") as saw:
            await self._stage.reconciler("plan", expect=1)
            if await self._client.get(DEPLOYMENTS, _NAMESPACE, _JOB):
                raise Failure("demo", "the plan wrote to the cluster")
            saw("there are changes, and none is made yet")

    async def _first_sync(self) -> None:
        with self._stage.scene("The first sync") as saw:
            await self._stage.reconciler("sync", last_line_only=True)
            status = await self._until_serving()
            saw(f"{count(len(_ready(status)), 'replica')} are Ready on their chips")
            self._stage.show_fleet(status)

    async def _commit(self) -> None:
        stage, before = self._stage, self._replicas[_JOB]
        with stage.scene(f"A commit scales {_JOB}; its diff is reviewed, then merged") as saw:
            self._replicas[_JOB] += 1
            file = stage.repo / _JOB_FILE
            stage.git("switch", "--create", "scale-up")
            file.write_text(file.read_text().replace(f"replicas: {before}", f"replicas: {before + 1}"))
            stage.git("commit", "--all", f"--message=Scale {_JOB} up")
            stage.git("switch", "main")
            await stage.reconciler("plan", "--rev", "scale-up", expect=1)
            stage.typed("git", "merge", "scale-up")
            stage.git("merge", "scale-up")
            status = await self._until_serving()
            await stage.show_log(until="synced")
            saw(f"{_JOB} has {before + 1} Ready replicas")
            stage.show_fleet(status)

    async def _drift(self) -> None:
        declared = self._replicas[_JOB]
        with self._stage.scene(
            f"Somebody edits {_JOB} by hand, from {declared} replicas to {declared + 2}"
        ) as saw:
            patch = {"metadata": {"namespace": _NAMESPACE, "name": _JOB}, "spec": {"replicas": declared + 2}}
            await self._client.merge(DEPLOYMENTS, patch, manager="by-hand")

            async def reverted() -> bool:
                return bool(
                    dig(await self._client.get(DEPLOYMENTS, _NAMESPACE, _JOB), "spec", "replicas") == declared
                )

            await self._stage.until("the edit is reverted", reverted)
            await self._stage.show_log(until="synced")
            saw(f"it is back to {declared}, as git declares")

    async def _fault(self) -> tuple[str, str]:
        stage = self._stage
        before = _ready(await self._until_serving(settled=True))
        victim = min(
            (pod for pod in before.values() if pod.name.startswith(_JOB)),
            key=lambda pod: (pod.node, pod.devices),
        )
        chip = victim.devices[-1]
        with stage.scene(f"A chip fails under {victim.name}") as saw:
            await stage.reconciler("sandbox", "fault", victim.node, chip)
            await stage.show_log(until="move done")
            status = await self._until_serving()
            after = _ready(status)
            left, came = before.keys() - after.keys(), [after[uid] for uid in after.keys() - before.keys()]
            if left != {victim.uid} or any(pod.node == victim.node and chip in pod.chips for pod in came):
                raise Failure("demo", f"{victim.name} alone should have moved, and to healthy chips")
            saw(f"that replica moved to {came[0].node}; the other {len(before) - 1} were not touched")
            stage.show_fleet(status)
        return victim.node, chip

    async def _heal(self, node: str, chip: str) -> None:
        with self._stage.scene("The chip heals") as saw:
            before = _ready(await self._until_serving())
            await self._stage.reconciler("sandbox", "heal", node, chip)

            async def restored() -> bool:
                body = await self._client.get(NODES, "", node)
                return bool(dig(body, "status", "allocatable") == dig(body, "status", "capacity"))

            await self._stage.until(f"{node} offers all its chips", restored)
            status = await self._until(
                "it is healthy", lambda now: not any(m.health.faults for m in now.machines)
            )
            if _ready(status).keys() != before.keys():
                raise Failure("demo", "no pod should have moved when the chip healed")
            saw("it is free for new pods, and nothing was moved back")
            self._stage.show_fleet(status)

    async def _until_serving(self, *, settled: bool = False) -> Status:
        async def scaled() -> bool:
            body = await self._client.get(DEPLOYMENTS, _NAMESPACE, _JOB)
            seen = dig(body, "status", "observedGeneration") == dig(body, "metadata", "generation")
            return bool(seen and dig(body, "status", "replicas") == self._replicas[_JOB])

        if settled:
            await self._stage.until(f"{_JOB} has scaled back", scaled)
        wanted = sum(self._replicas.values())
        return await self._until(f"{wanted} replicas are Ready", lambda status: len(_ready(status)) == wanted)

    async def _until(self, what: str, holds: Callable[[Status], object]) -> Status:
        return await self._stage.until_status(self._client, what, holds)


def _ready(status: Status) -> dict[str, Pod]:
    pods = (each.pod for machine in status.machines for chip in machine.chips for each in chip.pods)
    return {pod.uid: pod for pod in pods if pod.ready and not pod.terminating}
