"""Formats the output of `reconciler history` and `reconciler rollback`."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from rich.text import Text

from reconciler.core.changes import KUBERNETES
from reconciler.core.findings import Finding
from reconciler.core.objects import Json
from reconciler.core.wording import join_with_and
from reconciler.report import json_output
from reconciler.report.suspend import list_applications
from reconciler.report.text import health_text, line
from reconciler.state.controls import OperatorAction
from reconciler.state.inventory import Inventory
from reconciler.targets.outcome import Outcome
from reconciler.targets.target import Target

_STYLES = {"synced": "green", "partial": "yellow", "failed": "bold red", "unfinished": "yellow"}


class ApplicationHistory(NamedTuple):
    """One application's inventory on one target, which has its syncs."""

    application: str
    target: Target
    inventory: Inventory


class History(NamedTuple):
    """Everything that `history` shows."""

    applications: Sequence[ApplicationHistory]
    actions: Sequence[OperatorAction]  # oldest first
    findings: Sequence[Finding]


def history_text(history: History) -> Iterator[Text]:
    """Yield the syncs of each application, and then the operators' actions, each newest first."""
    if not history.applications:
        yield line("Nothing has been synced to this cluster.")
    for application, target, inventory in history.applications:
        yield line((application, "bold"), "" if target.name == KUBERNETES else f", in {target.title}")
        for sync in reversed(inventory.history):
            revision = (sync.revision or "tree")[:7] + ("+" if sync.uncommitted and sync.revision else "")
            notes = [f"{number} {action}d" for action, number in sync.changes.items()]
            if sync.drift:
                notes.append("drift")
            if sync.pinned_over:
                notes.append(f"rolled back from {sync.pinned_over[:7]}")
            author = inventory.author_of(sync)
            yield line(
                _time(sync.at),
                f"{revision:9}",
                (f"{sync.result:11}", _STYLES[sync.result]),
                ", ".join(notes) or "no changes",
                (f"  (commit by {author})" if author else "", "dim"),
            )
            if sync.message:
                yield line("    ", (sync.message, "italic"))
    if history.actions:
        yield line(("Suspensions and rollbacks", "bold"))
    for action in reversed(history.actions):
        user = f"{action.user} ({action.local_user})" if action.user else action.local_user
        reason = f": {action.reason}" if action.reason else ""
        yield line(_time(action.at), f"{user} {_describe_action(action)}", (reason, "italic"))


def _time(at: float) -> tuple[str, str]:
    return f"  {datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%SZ}  ", "dim"


def _describe_action(action: OperatorAction) -> str:
    names = list_applications(action.applications)
    if action.revision:
        return f"rolled {names} back to {action.revision[:7]}"
    if action.action == "clear-rollback":
        return f"ended the rollback of {names}"
    subjects = ["fault handling"] if action.faults else []
    if action.applications:
        subjects.append(f"sync for {names}")
    return f"{'suspended' if action.action == 'suspend' else 'resumed'} {join_with_and(subjects)}"


def history_json(history: History) -> Json:
    """Return the syncs of all applications as one JSON list, and the actions as another, newest first."""
    syncs = sorted(
        ((sync, past) for past in history.applications for sync in past.inventory.history),
        key=lambda entry: -entry[0].at,
    )
    return {
        "version": json_output.VERSION,
        "history": [
            {"name": past.application, "at": json_output.timestamp(sync.at), "pinnedOver": sync.pinned_over}
            | {"target": past.target.name, "author": past.inventory.author_of(sync)}
            | sync.model_dump(include={"revision", "uncommitted", "result", "drift", "changes", "message"})
            for sync, past in syncs
        ],
        "actions": [
            {
                "at": json_output.timestamp(action.at),
                "action": action.action,
                "by": action.by,
                "authenticated": bool(action.user),
                "localUser": action.local_user,
                "sync": action.applications,
                "faults": action.faults,
                "reason": action.reason,
                "revision": action.revision,
            }
            for action in reversed(history.actions)
        ],
        "findings": list(map(json_output.finding_json, history.findings)),
    }


def delegated_rollback_text(outcome: Outcome, leader: str) -> Iterator[Text]:
    """Yield the text that `reconciler rollback` prints when a running daemon will perform the sync.

    `leader` is the identity of that daemon.
    """
    pin = (
        f"Pinned commit {outcome.revision[:7]}: "
        "the cluster stays at this commit until the branch gets a new commit"
        if outcome.revision
        else "No rollback is active, so the cluster follows the branch"
    )
    yield line(
        f"{pin}. `reconciler run` ({leader}) performs the sync; to see the progress, run: reconciler status"
    )
    yield from health_text(outcome.health or ())
