"""The part of `sync --wait` for Slurm: waits until its drains have ended, and names the jobs that remain."""

import asyncio
from collections.abc import Iterator

from reconciler.core.findings import Finding, errors_in, warning
from reconciler.targets.outcome import Outcome
from reconciler.targets.slurm import items
from reconciler.targets.slurm.drains.drainer import Drainer, DrainPass
from reconciler.targets.slurm.drains.state import DrainState
from reconciler.targets.waits import Waiter

_PAUSE_SECONDS = 1  # in addition to the waiter's own pause, because each pass reads the whole cluster
_RULE = "not-drained"


async def wait_for_drains(drainer: Drainer, application: str, waiter: Waiter, outcome: Outcome) -> None:
    """Repeat passes until no job is left on a node under maintenance, and no planned work needs Slurm."""
    last = DrainPass()

    async def is_done() -> bool:
        nonlocal last
        if last.state:
            await asyncio.sleep(_PAUSE_SECONDS)
        # Kubernetes waits at the same time, and updates this when its wait ends. One more pass then follows.
        has_planned_work = any(work.can_proceed for work in outcome.remaining_work)
        last = DrainPass()
        try:
            await drainer.run_once(application, last)
        finally:
            add_to_outcome(last, outcome)
        if errors_in(last.findings) or last.state is None:
            return True
        return not (has_planned_work or _can_proceed(last.state))

    when = await waiter.until(is_done, "the drains in Slurm")
    if last.state:
        outcome.findings = [finding for finding in outcome.findings if not _is_about_drain(finding)]
        warnings = list(drain_warnings(last.state, when))
        outcome.findings += warnings
        outcome.awaits_planned_work |= bool(warnings)


def add_to_outcome(result: DrainPass, outcome: Outcome) -> None:
    """Add a pass's changes and findings. They replace the changes that an earlier pass had to skip."""
    if result.state:
        outcome.changes = [
            change
            for change in outcome.changes
            if change.result == "done"
            or change.target != items.TARGET
            or change.key.kind not in (items.NODE, items.JOB)
        ]
    outcome.changes += result.changes
    outcome.findings += [finding for finding in result.findings if finding not in outcome.findings]


def drain_warnings(state: DrainState, when: str = "") -> Iterator[Finding]:
    """Yield a warning for each node under maintenance that is not drained. `when` says how a wait ended."""
    for node in _under_maintenance(state):
        if reason := state.why_not_drained(node):
            problem = f"was not drained in Slurm {when}" if when else "is not drained in Slurm"
            yield warning(_RULE, f"Node {node} {problem}, so do not reboot it yet; {reason}")


def _is_about_drain(finding: Finding) -> bool:
    return finding.rule == _RULE and " not drained in Slurm" in finding.message


def _under_maintenance(state: DrainState) -> list[str]:
    return [
        node for node, causes in state.causes.items() if any(cause.kind == "maintenance" for cause in causes)
    ]


def _can_proceed(state: DrainState) -> bool:
    """Return whether waiting can still change anything."""
    is_draining = any(
        state.controller.nodes[node].is_closed and state.why_not_drained(node)
        for node in _under_maintenance(state)
    )
    return is_draining or state.is_changing
