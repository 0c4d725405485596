"""The step of the demo in which a MaintenancePlan upgrades a pool, while the service is measured."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from reconciler.commands.demo.environment import DemoEnvironment
from reconciler.core.errors import Failure
from reconciler.core.objects import Json, condition, is_terminating
from reconciler.core.resources import PODS
from reconciler.core.wording import count
from reconciler.kube.client import Client
from reconciler.kube.informer import Informer

_FINISHED_JOB_FILE = "desired-state/jobs/tune.yaml"
_STAGES_OF_A_MOVE = ("move waiting", "move replacing", "move issued")
_PLAN_FILE = "desired-state/driver.yaml"
_PLAN = """\
apiVersion: npu-reconciler.dev/v1alpha1
kind: MaintenancePlan
metadata: {name: driver}
spec:
  pools: [a2]
  version: "25.3.0"
  namespace: kube-system
  steps:
    - name: install
      template:
        metadata:
          annotations: {sandbox.npu-reconciler.dev/exit-code: "0"}
        spec:
          containers: [{name: main, image: "example.com/driver:25.3.0"}]
"""


@dataclass
class Availability:
    """What a watch on a namespace's pods has seen."""

    fewest_ready: int
    pods: set[str]  # the UID of every pod that has been Ready
    changes: int = 0


async def upgrade_pool(demo: DemoEnvironment, client: Client, namespace: str, nodes: int) -> None:
    """Upgrade the pool a2, which has `nodes` nodes. Fail if `namespace` ever has fewer Ready pods."""
    with demo.scene("A commit ends the training job, and upgrades the driver of pool a2") as confirm:
        demo.git("switch", "--create", "upgrade")
        (demo.repo / _FINISHED_JOB_FILE).unlink()
        (demo.repo / _PLAN_FILE).write_text(_PLAN)
        demo.git("add", ".")
        demo.git("commit", "--message=Upgrade the driver")
        demo.git("switch", "main")
        await demo.reconciler("plan", "--rev", "upgrade", expect=1)
        async with measuring(client, namespace) as measured:
            replicas = measured.fewest_ready
            demo.show_command("git", "merge", "upgrade")
            demo.git("merge", "upgrade")
            await demo.show_log(until=f"is done on {nodes} of {nodes} nodes", hide=_STAGES_OF_A_MOVE)
        if measured.fewest_ready < replicas:
            raise Failure(
                "demo",
                f"at one moment of the upgrade, only {measured.fewest_ready} of {replicas} replicas in the "
                f"namespace {namespace} were Ready; the demo expected all of them to keep serving",
            )
        moves = count(len(measured.pods) - replicas, "move")
        confirm(
            f"{count(nodes, 'node')} were upgraded with {moves}; a watch saw {measured.changes} changes in "
            f"{namespace}, and never fewer than {measured.fewest_ready} of {replicas} replicas Ready"
        )


@asynccontextmanager
async def measuring(client: Client, namespace: str) -> AsyncIterator[Availability]:
    """Count the Ready pods of a namespace after every change, during the `async with` block."""
    ready = Informer(client, PODS, _uid_if_serving, namespace=namespace)
    await ready.load()
    measured = Availability(len(ready.items), set(ready.items.values()))

    def record() -> None:
        measured.changes += 1
        measured.fewest_ready = min(measured.fewest_ready, len(ready.items))
        measured.pods.update(ready.items.values())

    watch = asyncio.create_task(ready.run(record))
    try:
        yield measured
    finally:
        watch.cancel()
        await asyncio.wait([watch])
    if not watch.cancelled():
        watch.result()  # the watch has failed, so nothing was measured


def _uid_if_serving(pod: Json) -> str | None:
    is_serving = condition(pod, "Ready").get("status") == "True" and not is_terminating(pod)
    return str(pod["metadata"]["uid"]) if is_serving else None
