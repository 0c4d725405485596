"""Drains and undrains nodes, and requeues their jobs."""

import asyncio
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress

from reconciler.core.changes import Change
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, error
from reconciler.targets.change_set import ResultRecorder
from reconciler.targets.slurm import items
from reconciler.targets.slurm.controller.shell import Shell

_ENDING, _PAUSE = 45, 1  # Slurm usually gives a job 30 seconds to end


async def carry_out(shell: Shell, changes: Sequence[Change], results: ResultRecorder) -> list[Finding]:
    """No job is requeued unless every drain has held: it could come straight back."""
    findings: list[Finding] = []
    for kind, command in ((items.NODE, _update), (items.JOB, _requeue)):
        due = [each for each in changes if each.key.kind == kind and each.result == "planned"]
        if findings:
            for change in due:
                results.record(change, "skipped", "a node could not be drained")
        elif due:
            for change, answer in zip(due, await shell.ask(*map(command, due)), strict=True):
                results.record(change, "failed" if answer.code else "done")
                if answer.code:
                    findings.append(error("slurm", f"cannot change {change.key}: {answer.complaint}"))
    return findings


def _update(change: Change) -> str:
    """UNDRAIN, since RESUME would also bring back a node that is down."""
    values = {"State": "DRAIN"} | {each.label: each.after for each in change.fields}
    words = (f"{name}={value}" for name, value in values.items())
    return shlex.join(["scontrol", "update", f"NodeName={change.key.name}", *words])


def _requeue(change: Change) -> str:
    return shlex.join(["scontrol", "requeue", change.key.name])


async def hasten(shell: Shell, changes: Sequence[Change]) -> None:
    """Slurm makes a requeued job wait two minutes. That can be cut short once its steps have ended.

    Not to `now`: a node fails a job that comes back within the second in which it was killed there.
    """
    waiting = [each.key.name for each in changes if each.key.kind == items.JOB and each.result == "done"]
    deadline = time.monotonic() + _ENDING
    with suppress(Failure):  # it then waits the two minutes
        while waiting and time.monotonic() < deadline:
            await asyncio.sleep(_PAUSE)
            asked = (
                shlex.join(["squeue", "--noheader", "--array", "--format=%T", f"--jobs={each}"])
                for each in waiting
            )
            states = {k: set(v.out.split()) for k, v in zip(waiting, await shell.ask(*asked), strict=True)}
            if ended := [name for name, each in states.items() if each == {"PENDING"}]:
                await shell.ask(
                    *(f"scontrol update JobId={shlex.quote(each)} StartTime=now+2" for each in ended)
                )
            waiting = [name for name, each in states.items() if "COMPLETING" in each]
