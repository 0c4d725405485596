"""What the commands `hold`, `release` and `explain` do with Slurm."""

import asyncio
import time

from reconciler.ascend.chips import chip_id
from reconciler.ascend.labels import RESOURCE_PREFIX
from reconciler.core.errors import Failure
from reconciler.core.wording import suggestion
from reconciler.remediation import holds
from reconciler.remediation.explanation import Explanation
from reconciler.state.ledger import Isolation
from reconciler.targets.other_scheduler import NodeDrain, OtherScheduler
from reconciler.targets.slurm import items
from reconciler.targets.slurm.controller import store
from reconciler.targets.slurm.controller.queries import read_controller
from reconciler.targets.slurm.drains import explanation
from reconciler.targets.slurm.drains.drainer import Drainer, DrainPass
from reconciler.targets.slurm.drains.state import DrainState
from reconciler.targets.slurm.stored_formats import SlurmInventory

_LOOP_SECONDS = 20  # how long a command waits for a running loop; the lock of a killed one expires sooner
_POLL_SECONDS = 0.5
_ONLY_SLURM = " (only Slurm was asked; for Kubernetes, give --kubeconfig or --context)"


class SlurmScheduler(OtherScheduler):
    """Holds and releases the chips of Slurm's nodes, and explains its drains."""

    def __init__(self, drainer: Drainer) -> None:
        self._with_kubernetes = drainer
        self._shell = drainer.shell
        self._other_target_hint = "" if drainer.kubernetes else _ONLY_SLURM

    async def needs_own_hold(self, node: str) -> bool:
        inventory = await store.read_inventory(self._shell)
        if inventory is None or inventory.with_kubernetes:
            return False
        return any(node in pool.spec.node_names for pool in inventory.pools)

    async def hold(self, node: str, chip: str, reason: str) -> Isolation:
        name = await self._find_chip(node, chip)
        _, after = await store.change_controls(
            self._shell,
            lambda controls: controls.with_ledger(
                holds.hold(controls.ledger, node, name, reason, time.time())
            ),
        )
        return next(hold for hold in after.holds.values() if (hold.node, hold.chip) == (node, name))

    async def release(self, node: str, chip: str, *, must_exist: bool) -> tuple[str, bool]:
        stored = (await store.read_controls(self._shell)).holds.values()
        held = [
            hold.chip for hold in stored if hold.node == node and chip in (hold.chip, str(chip_id(hold.chip)))
        ]
        if not held:
            return await self._find_chip(node, chip) if must_exist else chip, False
        await store.change_controls(
            self._shell,
            lambda controls: controls.with_ledger(holds.release(controls.ledger, node, held[0], time.time())),
        )
        return held[0], True

    async def update_node(self, node: str, since: float) -> NodeDrain | None:
        drainer = await self._drainer()
        deadline = time.monotonic() + _LOOP_SECONDS
        while True:
            result = DrainPass()
            await drainer.run_once(None, result, only_node=node)
            state = result.state
            if state is None or node not in state.controller.nodes:
                return None
            is_left_to_loop = result.lock_holder and any(
                change.result == "planned" for change in state.changes
            )
            if not is_left_to_loop or time.monotonic() >= deadline:
                break
            await asyncio.sleep(_POLL_SECONDS)
        if any(change.result == "done" for change in result.changes):
            state = await drainer.read_state(state.inventory, state.health)
        live, causes = state.controller.nodes[node], state.causes.get(node, [])
        left = (
            change for change in result.changes if change.key.kind == items.NODE and change.result != "done"
        )
        requeued = [record.job for record in state.requeues if record.node == node and record.at >= since]
        return NodeDrain(
            scheduler="Slurm",
            state=live.state_text,
            reason=live.reason,
            is_in_service=live.is_in_service,
            is_drained=not state.why_not_drained(node),
            awaits_only_checks=bool(causes) and all(cause.kind == "planned" for cause in causes),
            delay=next((change.reason for change in left), ""),
            requeued=[job for job in requeued if not _runs_on(state, job, node)],
            jobs={
                job.id: explanation.describe_job(state, job)
                for job in state.jobs_by_node.get(node, ())
                if causes
            },
            findings=result.findings,
        )

    async def explain(self, text: str) -> Explanation:
        drainer = await self._drainer()
        state = await drainer.read_state(await self._inventory(), await drainer.read_health())
        if found := explanation.explain(state, text):
            return found
        hint = suggestion(text.rpartition("/")[2], state.controller.nodes)
        if not hint.endswith("?"):
            hint = "give a node's name, or a job's id"
        raise Failure("usage", f"Slurm has no node or job {text}; {hint}{self._other_target_hint}")

    async def _drainer(self) -> Drainer:
        """Return a drainer that uses Kubernetes only if the sync does, so that a loop undoes nothing."""
        inventory = await store.read_inventory(self._shell)
        return (
            self._with_kubernetes if inventory and inventory.with_kubernetes else Drainer(self._shell, None)
        )

    async def _inventory(self) -> SlurmInventory:
        if inventory := await store.read_inventory(self._shell):
            return inventory
        message = "no SlurmCluster has been synced to this Slurm; run `reconciler sync` first"
        raise Failure("usage", message + self._other_target_hint)

    async def _find_chip(self, node: str, chip: str) -> str:
        """Return a chip's full name. Slurm only counts chips, so the node's NodePool says which exist."""
        live = (await read_controller(self._shell)).nodes
        pools = {
            name: pool.spec
            for pool in (await self._inventory()).pools
            for name in pool.spec.node_names
            if name in live and pool.spec.chips
        }
        if node not in pools:
            advice = (
                "add it to a NodePool with an Ascend product" if node in live else suggestion(node, pools)
            )
            raise Failure("usage", f"Slurm has no NPU node {node}; {advice}{self._other_target_hint}")
        spec = pools[node]
        assert spec.hardware
        prefix = spec.hardware.resource.removeprefix(RESOURCE_PREFIX)
        for number in range(spec.chips):
            if chip in (str(number), f"{prefix}-{number}"):
                return f"{prefix}-{number}"
        raise Failure(
            "usage", f"{node} has no chip {chip}; use one of {', '.join(map(str, range(spec.chips)))}"
        )


def _runs_on(state: DrainState, job_id: str, node: str) -> bool:
    return any(
        job.requeue_id == job_id and job.state == "RUNNING" for job in state.jobs_by_node.get(node, ())
    )
