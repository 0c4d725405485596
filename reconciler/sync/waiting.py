"""The waits of one sync. They share a deadline, and a newer commit ends them."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from reconciler.kube.client import Client
from reconciler.plan.health import health_of
from reconciler.spec.findings import warning
from reconciler.spec.values import format_duration
from reconciler.sync.dry_run import Step
from reconciler.sync.plan import Plan, Removal

_POLL = 0.25

log = logging.getLogger(__name__)


class Patience:
    def __init__(self, seconds: float, superseded: Callable[[], bool]) -> None:
        self._seconds = seconds
        self._superseded = superseded
        self._deadline = time.monotonic() + seconds

    async def until(self, done: Callable[[], Awaitable[bool]]) -> str:
        """Why it gave up; empty if it did not."""
        while not await done():
            if self._superseded():
                return "when a newer revision came"
            if time.monotonic() >= self._deadline:
                return f"within {format_duration(self._seconds)} (--timeout)"
            await asyncio.sleep(_POLL)
        return ""


async def await_components(client: Client, plan: Plan, applied: Sequence[Step], patience: Patience) -> None:
    """Cuts the plan short if one that it has just changed does not come up, since the rest needs them."""
    parts: list[Step | Removal] = [*plan.steps, *plan.removals]
    rest = [part.change for part in parts if part.change and part.change.result == "planned"]
    for step in filter(_rolls, applied) if rest else ():
        log.info("waiting for %s", step.key)
        if why := await _unready(client, step, patience):
            message = f"{step.key} {why}; the next sync applies the rest without waiting"
            plan.notes.append(warning("timeout", message, step.manifest.source))
            plan.cut_short = True
            for change in rest:
                change.result, change.reason = "skipped", f"{step.key} is not ready"
            return


def _rolls(step: Step) -> bool:
    if step.manifest.component is None or step.change is None:
        return False
    return step.change.action == "create" or any(
        each.path.startswith("/spec/") for each in step.change.fields
    )


async def _unready(client: Client, step: Step, patience: Patience) -> str:
    health = health_of(None)

    async def settled() -> bool:
        nonlocal health
        assert step.resource
        health = health_of(await client.get(step.resource, step.key.namespace, step.key.name))
        return health.state != "progressing"

    when = await patience.until(settled)
    return "" if health.state == "healthy" else f"was not ready {when}".rstrip() + f": {health.reason}"
