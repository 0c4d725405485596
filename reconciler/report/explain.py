"""Formats the output of `reconciler explain`."""

import time
from collections.abc import Iterator
from datetime import datetime

from rich.text import Text

from reconciler.api.value_types import format_duration
from reconciler.core.objects import Json
from reconciler.remediation.explanation import Explanation
from reconciler.report import json_output
from reconciler.report.maintenance import maintenance_json, maintenance_text
from reconciler.report.text import line
from reconciler.state.ledger import FaultOccurrence

_STEPS = ("report", "level", "policy", "decision", "outcome")


def explanation_text(explanation: Explanation) -> Iterator[Text]:
    """Yield the text that `reconciler explain` prints about a pod, a workload or a node.

    The text shows the current state, the faults, and the steps that led to each decision of fault handling.
    """
    yield line((explanation.target, "bold"), f": {explanation.state}")
    if explanation.maintenance:
        yield from (Text(), *maintenance_text(explanation.maintenance, time.time(), details=True))
    if explanation.faults:
        yield Text()
        yield from map(_fault_text, explanation.faults)
    for chain in explanation.chains:
        yield Text()
        yield line(
            (chain.subject, "bold"), (f"  {'now' if chain.at is None else _local_time(chain.at)}", "dim")
        )
        yield from (line((f"  {step:10}", "dim"), getattr(chain, step)) for step in _STEPS)


def explanation_json(explanation: Explanation) -> Json:
    """Return the result of `explain` as JSON."""
    return {
        "version": json_output.VERSION,
        "target": explanation.target,
        "state": explanation.state,
        "faults": [json_output.fault_json(occurrence) for occurrence in explanation.faults],
        "chains": [chain._asdict() | {"at": json_output.timestamp(chain.at)} for chain in explanation.chains],
        "maintenance": maintenance_json(explanation.maintenance),
    }


def _fault_text(occurrence: FaultOccurrence) -> Text:
    fault = occurrence.fault
    notes = [
        "still active"
        if occurrence.ended_at is None
        else f"lasted {format_duration(occurrence.ended_at - occurrence.began_at)}"
    ]
    if occurrence.counts_from is None:
        notes.append("not counted as a repeated fault, because the node was under maintenance or booting")
    if fault.policy:
        notes.append(f"fault level set by {fault.policy}")
    description = f"  {fault.chip or 'node'}: {fault}, reported by {fault.source}"
    return line((_local_time(occurrence.began_at), "dim"), description, (f" ({'; '.join(notes)})", "dim"))


def _local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime("%Y-%m-%d %H:%M:%S")
