"""Formats the output of `reconciler sync`, and the parts of that output that `reconciler plan` shares."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from rich.text import Text

from reconciler.core.changes import Action
from reconciler.core.wording import count
from reconciler.desired.model import revision_name
from reconciler.report.changes import change_blocks, hook_text
from reconciler.report.text import health_text, isolation_text, line, move_text
from reconciler.targets.outcome import Outcome


def sync_text(outcome: Outcome) -> Iterator[Text]:
    """Yield the lines that `reconciler sync` prints.

    The lines show the changes, the isolations and moves, a summary, and the health of the objects.
    """
    changes = [row for block in change_blocks(outcome.changes) for row in block]
    changes += map(hook_text, outcome.hooks)
    for rows in (changes, fault_handling_text(outcome)):
        if rows:
            yield from (*rows, Text())
    if outcome.changes or outcome.moves or not outcome.failed:
        revision = revision_name(outcome.revision, outcome.uncommitted)
        yield line((f"Sync of {revision}: {change_summary(outcome, applied=True)}.", "bold"))
    yield from health_text(outcome.health or ())


def fault_handling_text(outcome: Outcome) -> list[Text]:
    """Return the lines that show the outcome's isolations and moves."""
    isolations = [isolation_text(isolation, method) for isolation, method in outcome.isolations]
    return isolations + [move_text(move) for move in outcome.moves]


def change_summary(outcome: Outcome, *, applied: bool) -> str:
    """Return a phrase that counts the changes and the moves.

    An example is "2 updated" if `applied` is true, and "2 to update" if `applied` is false.
    """
    counts = Counter[str](
        change.result if change.result in ("failed", "skipped") else change.action
        for change in outcome.changes
    )
    parts = [
        f"{counts[action]} {action}d" if applied else f"{counts[action]} to {action}"
        for action in get_args(Action)
        if counts[action]
    ]
    parts += [f"{counts[result]} {result}" for result in ("failed", "skipped") if counts[result]]
    offline = outcome.review is not None and outcome.review.offline
    parts = parts or [
        f"no changes, {count(outcome.objects, 'object')} {'unchanged' if offline else 'in sync'}"
    ]
    states = Counter(move.state for move in outcome.moves)
    return ", ".join([*parts, *(f"{count(number, 'move')} {state}" for state, number in states.items())])
