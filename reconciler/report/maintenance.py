"""Formats the progress of planned work: MaintenancePlans, rollouts and returns to service."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from reconciler.api.value_types import format_duration
from reconciler.core.objects import Json
from reconciler.core.wording import count
from reconciler.remediation.maintenance_progress import NodeWork, WorkProgress
from reconciler.report.json_output import timestamp
from reconciler.report.text import line
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import NodeProgress

_STYLES = {"running": "cyan", "waiting": "yellow", "failed": "bold red", "done": "green"}
_MAX_NAMED_NODES = 8


def maintenance_text(work: Iterable[WorkProgress], now: float, *, details: bool = False) -> Iterator[Text]:
    """Yield a heading for each piece of planned work, and a line for each node that is in progress.

    With `details`, each node that is done has a line too, and so does each Job.
    """
    for item in work:
        yield line((heading(item), "bold"), ": ", (item.state, _STYLES.get(item.state, "")), _summary(item))
        if item.reason and item.kind != "ReturnToService" and item.state != "failed":
            yield line("  ", (item.reason, "yellow"))
        listed = [node for node in item.nodes if node.record and (node.is_open or details)]
        width = max((len(node.name) for node in listed), default=0)
        for node in listed:
            yield from _node_text(node, width, now, details=details)
        for state in ("pending", "done") if details else ("pending",):
            if names := [
                node.name for node in item.nodes if node.state == state and not (details and node.record)
            ]:
                yield line((f"  {state}: {_some_of(names)}", "dim"))


def heading(item: WorkProgress) -> str:
    """Return the title of planned work, to begin a line with."""
    title = item.title.removeprefix("the ")
    version = f", version {item.version}" if item.kind == "MaintenancePlan" else ""
    return f"{title[0].upper()}{title[1:]}{version}"


def _summary(item: WorkProgress) -> str:
    return "" if item.kind == "ReturnToService" else f", {item.done} of {count(item.total, 'node')} done"


def _some_of(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED_NODES} more" if len(names) > _MAX_NAMED_NODES else ""
    return ", ".join(names[:_MAX_NAMED_NODES]) + more


def _node_text(node: NodeWork, width: int, now: float, *, details: bool) -> Iterator[Text]:
    record = node.record
    assert record
    if record.ended_at is not None:
        stage = f"done {format_duration(max(now - record.ended_at, 0))} ago"
    elif record.has_failed:
        stage = f"failed ({record.phase})"
    else:
        stage = f"{record.phase} for {format_duration(max(now - record.since, 0))}"
    yield line(f"  {node.name:{width}}  ", (stage, _STYLES[node.state]), f": {record.reason}")
    indent = " " * (width + 4)
    if details and record.finished_steps:
        yield line(indent, (f"finished steps: {', '.join(record.finished_steps)}", "dim"))
    if details and record.job and record.job.was_seen and record.job.log_command not in record.reason:
        yield line(indent, (f"to read the Job's log, run: {record.job.log_command}", "dim"))


def maintenance_json(work: Iterable[WorkProgress]) -> list[Json]:
    """Return planned work as the items of `maintenance` in the JSON output."""
    return [
        {
            "kind": item.kind,
            "namespace": item.namespace or None,
            "name": item.name,
            "application": item.application or None,
            "version": item.version or None,
            "state": item.state,
            "reason": item.reason,
            "total": item.total,
            "done": item.done,
            "nodes": [node_work_json(node) for node in item.nodes],
        }
        for item in work
    ]


def node_work_json(node: NodeWork) -> Json:
    """Return one node's progress as JSON."""
    record = node.record
    job = record.job if record else None
    return {
        "name": node.name,
        "state": node.state,
        "phase": record.phase if record and node.is_open else None,
        "reason": record.reason if record else "",
        "startedAt": timestamp(record.started_at if record else None),
        "since": timestamp(record.since if record else None),
        "endedAt": timestamp(record.ended_at if record else None),
        "finishedSteps": list(record.finished_steps) if record else [],
        "job": {
            "namespace": job.namespace,
            "name": job.name,
            "step": job.step or None,
            "log": job.log_command,
        }
        if job
        else None,
        "testedChips": _tested_chips(record) if record else [],
        "burnIn": (record.burn_in_result if record else "") or None,
    }


def _tested_chips(record: NodeProgress) -> list[str]:
    """Return the chips of the burn-in test that is running, has failed or has passed."""
    if record.job and not record.job.step:
        return list(record.job.chips) if record.job.are_chips_certain else []
    return list(record.tested_chips) if record.burn_in_result else []


def _retried_nodes(ledgers: tuple[Ledger, Ledger] | None) -> Iterator[tuple[str, NodeProgress]]:
    """Yield each node whose failure `resume` has cleared, with the title of the work on the node."""
    before = ledgers[0] if ledgers else Ledger()
    titles = {status.id: status.title for status in before.procedures}
    for progress in before.nodes_in_progress:
        if progress.has_failed:
            yield titles.get(progress.procedure, "the return to service"), progress


def resumed_work_text(ledgers: tuple[Ledger, Ledger] | None) -> Iterator[Text]:
    """Yield the lines with which `resume` says what it tries again. `ledgers` are from before and after."""
    retried = list(_retried_nodes(ledgers))
    for title, progress in retried:
        yield line(
            (f"Resumed {title} on {progress.node}. ", "bold"), f"It had stopped there: {progress.reason}"
        )
    if retried:
        yield line(
            "What failed is tried again by `reconciler run` or `reconciler sync --wait`. "
            "To prevent that, run: reconciler suspend --faults"
        )


def resumed_work_json(ledgers: tuple[Ledger, Ledger] | None) -> list[Json]:
    return [
        {"title": title, "node": progress.node, "phase": progress.phase, "reason": progress.reason}
        for title, progress in _retried_nodes(ledgers)
    ]
