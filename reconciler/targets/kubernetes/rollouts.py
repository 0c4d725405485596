"""Waits for the rollouts of components during a sync, and says how they stand."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reconciler.api.value_types import format_duration
from reconciler.core import well_known
from reconciler.core.findings import Finding, error, warning
from reconciler.core.objects import DAEMON_SET, Key, annotations_of
from reconciler.desired.model import revision_name
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.remediation.remaining_work import RemainingWork, remaining_rollout
from reconciler.state.inventory import HistoryEntry, HistoryResult
from reconciler.state.ledger import Ledger
from reconciler.targets.kubernetes.plan import KubernetesPlan
from reconciler.targets.kubernetes.step import Step
from reconciler.targets.kubernetes.work_watcher import WorkWatcher
from reconciler.targets.outcome import ROLLOUT_FAILED, ROLLOUT_RUNNING
from reconciler.targets.waits import Waiter
from reconciler.workloads.kinds.daemon_set import DaemonSetKind
from reconciler.workloads.live import Workload

IN_PROGRESS = "a rollout is in progress"  # in the history, where a changing text would add an entry each time


class UnfinishedRollout(NamedTuple):
    """How a sync reports a rollout that it does not see finish."""

    finding: Finding | None
    result: HistoryResult = "unfinished"
    message: str = IN_PROGRESS  # for the history


def rollout_keys(steps: Iterable[Step]) -> list[Key]:
    """Return the DaemonSets among `steps` whose pods the reconciler replaces."""
    return [
        step.key
        for step in steps
        if step.key.group_kind == DAEMON_SET and well_known.ROLLOUT in annotations_of(step.manifest.body)
    ]


def describe_unfinished(
    plan: KubernetesPlan, work: RemainingWork, when: str, applied: HistoryEntry | None = None
) -> UnfinishedRollout:
    """Describe a rollout that has failed, or whose wait has ended. `when` is from `Waiter.until`.

    The message names the plan's revision, or that of the sync `applied`.
    """
    revision = revision_name(plan.desired.revision.commit, plan.desired.revision.uncommitted)
    if applied:
        revision = revision_name(applied.revision, applied.uncommitted)
    source = next((step.manifest.source for step in plan.steps if str(step.key) == work.subject), None)
    if work.state == "failed":
        message = (
            f"the rollout of {revision} has stopped at {work.node} ({work.subject}): {work.detail}; "
            "commit a fix, run `reconciler rollback`, or fix the node and run `reconciler resume`"
        )
        return UnfinishedRollout(error(ROLLOUT_FAILED, message, source), "failed", message)
    state = f"had not finished {when}" if when else "has not finished"
    message = f"the rollout of {revision} {state} ({work.subject})"
    if when or work.state != "running" or not plan.runs_in_daemon:  # the fault loop logs each node
        message += f": {work.detail}"
    return UnfinishedRollout(warning("timeout" if when else ROLLOUT_RUNNING, message, source))


class RolloutWaiter:
    """Follows the rollouts of one sync, while the sync holds its Lease."""

    def __init__(self, client: Client, plan: KubernetesPlan) -> None:
        self._client = client
        self._plan = plan
        self._ledger_store = store.ledger_document()

    async def read(self, keys: Sequence[Key]) -> list[RemainingWork]:
        """Return the unfinished rollouts of these DaemonSets, the failed ones first."""
        bodies = [await self._client.get(DaemonSetKind.resource, key.namespace, key.name) for key in keys]
        ledger = await self._ledger_store.read(self._client) or Ledger()
        found = (
            remaining_rollout(self._plan.desired.name, Workload.of(body), ledger) for body in bodies if body
        )
        return sorted(filter(None, found), key=lambda work: work.state != "failed")

    async def wait(self, keys: Sequence[Key], waiter: Waiter) -> UnfinishedRollout | None:
        """Wait for the rollouts of these DaemonSets. Return None if all of them have finished."""
        remaining: list[RemainingWork] = []
        when = ""
        if self._plan.runs_in_daemon:  # its fault loop, or that of another replica, replaces the pods

            async def is_over() -> bool:
                nonlocal remaining
                remaining = await self.read(keys)
                return not remaining or remaining[0].state == "failed"

            await waiter.until(is_over)
            when = self._overdue(remaining[0]) if remaining else ""
        elif (remaining := await self.read(keys)) and any(work.can_proceed for work in remaining):
            subjects = set(map(str, keys))
            watcher = WorkWatcher(
                self._client, self._plan.desired.name, lambda work: work.subject in subjects
            )
            when = await watcher.wait(waiter)
            self._plan.notes += watcher.denials
            remaining = await self.read(keys)
        return describe_unfinished(self._plan, remaining[0], when) if remaining else None

    def _overdue(self, work: RemainingWork) -> str:
        """Return the phrase for a timeout, if the daemon has seen no progress for as long as --timeout.

        A rollout through a large fleet takes longer than any timeout, and each node has its own limits.
        """
        plan = self._plan
        history = plan.inventory.history if plan.inventory else ()
        nodes = (self._ledger_store.value or Ledger()).node_progress
        last_progress = max(
            (
                history[-1].at if history else plan.began_at,
                *(progress.since for progress in nodes if progress.procedure.endswith(f"/{work.subject}")),
            )
        )
        if work.state == "running" or time.time() < last_progress + plan.overrides.timeout:
            return ""
        return f"within {format_duration(plan.overrides.timeout)} (--timeout)"
