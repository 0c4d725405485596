"""What `sync` says, and the tally that a plan shares."""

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
    done = [
        *(row for block in change_blocks(outcome.changes) for row in block),
        *map(hook_text, outcome.hooks),
    ]
    remedies = [*(isolation_text(*each) for each in outcome.isolations), *map(move_text, outcome.moves)]
    for rows in filter(None, (done, remedies)):
        yield from (*rows, Text())
    if outcome.changes or outcome.moves or not outcome.failed:
        yield line(
            (
                f"Sync of {revision_name(outcome.revision, outcome.uncommitted)}: "
                f"{tally(outcome, applied=True)}.",
                "bold",
            )
        )
    yield from health_text(outcome.health or ())


def tally(outcome: Outcome, *, applied: bool) -> str:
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
        f"no changes, {count(outcome.objects, 'object')} {'as before' if offline else 'in sync'}"
    ]
    states = Counter(move.state for move in outcome.moves)
    return ", ".join([*parts, *(f"{count(number, 'move')} {state}" for state, number in states.items())])
