"""What `explain` shows."""

from collections.abc import Iterator
from datetime import datetime

from rich.text import Text

from reconciler.api.value_types import format_duration
from reconciler.core.objects import Json
from reconciler.remediation.explanation import Explanation
from reconciler.report import json_output
from reconciler.report.text import line
from reconciler.state.ledger import FaultOccurrence

_LINKS = ("report", "level", "policy", "decision", "outcome")


def explanation_text(explanation: Explanation) -> Iterator[Text]:
    yield line((explanation.target, "bold"), f": {explanation.state}")
    if explanation.faults:
        yield Text()
        yield from map(_episode_text, explanation.faults)
    for chain in explanation.chains:
        yield Text()
        yield line((chain.subject, "bold"), (f"  {'now' if chain.at is None else _clock(chain.at)}", "dim"))
        yield from (line((f"  {link:10}", "dim"), getattr(chain, link)) for link in _LINKS)


def explanation_json(explanation: Explanation) -> Json:
    return {
        "version": json_output.VERSION,
        "target": explanation.target,
        "state": explanation.state,
        "faults": [json_output.episode_json(each) for each in explanation.faults],
        "chains": [chain._asdict() | {"at": json_output.timestamp(chain.at)} for chain in explanation.chains],
    }


def _episode_text(episode: FaultOccurrence) -> Text:
    fault = episode.fault
    notes = [
        "open"
        if episode.ended_at is None
        else f"lasted {format_duration(episode.ended_at - episode.began_at)}"
    ]
    notes += ["not counted: maintenance or a boot"] if episode.counts_from is None else []
    notes += [f"level by {fault.policy}"] if fault.policy else []
    what = f"  {fault.chip or 'node'}: {fault}, by {fault.source}"
    return line((_clock(episode.began_at), "dim"), what, (f" ({'; '.join(notes)})", "dim"))


def _clock(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime("%Y-%m-%d %H:%M:%S")
