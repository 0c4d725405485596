"""The last part of the `sync` command: waits for rollouts, drains and maintenance, and reports what remains.

The sync Lease is free by then, so a long wait does not delay the sync of a commit with a fix.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from reconciler.core.findings import Finding, warning
from reconciler.core.wording import join_with_and
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.lease import Lease, LockHeld
from reconciler.remediation.maintenance.job_runner import TAINT_SETTLE_SECONDS
from reconciler.remediation.remaining_work import RemainingWork
from reconciler.state.inventory import HistoryEntry, HistoryResult
from reconciler.targets.history import with_entry
from reconciler.targets.kubernetes.fault_handling import handle_faults_once
from reconciler.targets.kubernetes.lease_holder import leader_of
from reconciler.targets.kubernetes.plan import KubernetesPlan
from reconciler.targets.kubernetes.rollouts import IN_PROGRESS, describe_unfinished
from reconciler.targets.kubernetes.work_watcher import WorkWatcher
from reconciler.targets.outcome import ROLLOUT_FAILED, ROLLOUT_RUNNING, Outcome
from reconciler.targets.waits import Waiter

_MAX_NAMED = 3


async def wait_for_planned_work(
    client: Client, plan: KubernetesPlan, waiter: Waiter, outcome: Outcome, *, wait: bool
) -> None:
    """Wait for the application's rollouts, and if `wait` is true also for its other planned work."""
    application = plan.desired.name

    def is_awaited(work: RemainingWork) -> bool:
        return wait or work.kind == "rollout"

    when = ""
    settle = TAINT_SETTLE_SECONDS if wait and _may_have_started_a_drain(plan) else 0
    has_work = any(work.can_proceed and is_awaited(work) for work in outcome.remaining_work)
    if (has_work or settle) and not outcome.failed:
        watcher = WorkWatcher(client, application, is_awaited)
        when = await watcher.wait(waiter, at_least=settle)
        await handle_faults_once(client, application, outcome)
        outcome.findings += [denial for denial in watcher.denials if denial not in outcome.findings]
    remaining = outcome.remaining_work
    outcome.awaits_planned_work |= any(
        is_awaited(work) or (work.kind == "plan" and work.state == "failed") for work in remaining
    )
    rollouts = sorted(
        (work for work in remaining if work.kind == "rollout"), key=lambda work: work.state != "failed"
    )
    _report_rollouts(plan, rollouts, when, outcome)
    if wait:
        _raise_failures_to_errors(remaining, outcome)
    outcome.findings += _warnings(remaining, when if wait else "")
    if (titles := _needing_a_driver(outcome)) or when:
        leader = await leader_of(client, lease.REMEDIATION)
        if leader and leader.error:
            message = f"{leader.identity} is handling faults, and reports an error: {leader.error}"
            outcome.findings.append(warning("faults-failing", message))
        elif titles and not leader:
            outcome.findings.append(_no_driver_warning(titles))
    await _record_rollouts(client, plan, rollouts, outcome)


def _may_have_started_a_drain(plan: KubernetesPlan) -> bool:
    """Return whether a node may have been tainted just now, so that a pod can still be bound to it."""
    changed = {change.key for change in plan.declarations}
    return any(pool.key in changed and pool.spec.maintenance_nodes for pool in plan.desired.pools.values())


def _report_rollouts(
    plan: KubernetesPlan, rollouts: Sequence[RemainingWork], when: str, outcome: Outcome
) -> None:
    """Add a finding for each rollout. It replaces what the sync and fault handling have said about it."""
    for work in rollouts:
        replaced = (ROLLOUT_FAILED, ROLLOUT_RUNNING, "timeout", "maintenance-failed")
        outcome.findings = [
            finding
            for finding in outcome.findings
            if not (finding.rule in replaced and work.subject in finding.message)
        ]
        outcome.findings += filter(None, [describe_unfinished(plan, work, when, _last_sync(plan)).finding])


def _raise_failures_to_errors(remaining: Sequence[RemainingWork], outcome: Outcome) -> None:
    """Turn the warnings about the application's failed nodes into errors, as for any awaited object."""
    failures = [work for work in remaining if work.state == "failed"]
    outcome.findings = [
        replace(finding, severity="error")
        if finding.rule in ("maintenance-failed", "not-reopened")
        and any(work.node in finding.message and work.detail in finding.message for work in failures)
        else finding
        for finding in outcome.findings
    ]


def _warnings(remaining: Sequence[RemainingWork], when: str) -> Iterator[Finding]:
    """Yield a warning for each drain and plan. Fault handling reports failures, and the moves are listed."""
    for work in remaining:
        ended = when if work.can_proceed else ""
        if work.kind == "drain":
            state = f"was not drained {ended}" if ended else "is not drained"
            yield warning("not-drained", f"{work.subject} {state}, so do not reboot it yet; {work.detail}")
        elif ended and work.kind != "rollout" and work.state != "failed":
            yield warning("timeout", f"{work.title} had not finished {ended}: {work.detail}")
        elif work.kind == "plan" and work.state != "failed":
            yield warning("maintenance-running", f"{work.title} has not finished: {work.detail}")


def _needing_a_driver(outcome: Outcome) -> list[str]:
    """Name the work that goes on only while a process handles faults."""
    titles = [
        work.title
        for work in outcome.remaining_work
        if work.kind in ("rollout", "plan", "return") and work.can_proceed
    ]
    moves = (move for move in outcome.moves if move.is_replacing)
    return [*titles, *(f"the move of Pod {move.namespace}/{move.pod}" for move in moves)]


def _no_driver_warning(titles: Sequence[str]) -> Finding:
    more = [f"{len(titles) - _MAX_NAMED} more"] if len(titles) > _MAX_NAMED else []
    named = join_with_and([*titles[:_MAX_NAMED], *more])
    return warning(
        "not-running",
        f"no process is handling faults, so nothing continues {named}; "
        "start `reconciler run`, or run `reconciler sync --wait`",
    )


async def _record_rollouts(
    client: Client, plan: KubernetesPlan, rollouts: Sequence[RemainingWork], outcome: Outcome
) -> None:
    """Replace the history entry that says that a rollout is in progress with the rollout's result."""
    last = _last_sync(plan)
    if last is None or last.message != IN_PROGRESS:
        return
    result: HistoryResult = "synced"
    message = ""
    skipped = next((change for change in outcome.changes if change.result == "skipped"), None)
    if rollouts:
        _, result, message = describe_unfinished(plan, rollouts[0], "", last)
    elif skipped and last.revision == outcome.revision:
        result, message = "partial", f"{skipped.key}: {skipped.reason}"
    if result == "unfinished":
        return
    document = store.inventory_document(plan.desired.name)
    with suppress(LockHeld):  # the holder's own sync records the result
        async with Lease(client, lease.sync_lease(plan.desired.name)).held() as writer:
            inventory = await document.read(client)
            if inventory and inventory.history[-1:] == (last,):
                history = with_entry(inventory.history, last.with_changes(result=result, message=message))
                await document.write(writer, inventory.with_changes(history=history))


def _last_sync(plan: KubernetesPlan) -> HistoryEntry | None:
    """Return the newest history entry. It is not that of the plan's revision if that one was held back."""
    return plan.inventory.history[-1] if plan.inventory and plan.inventory.history else None
