"""Runs the commands that drain and undrain Slurm nodes, and that requeue the jobs of drained nodes."""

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

_JOB_END_TIMEOUT = 45  # seconds; Slurm usually gives a job 30 seconds to end
_POLL_INTERVAL = 1


async def execute(shell: Shell, changes: Sequence[Change], results: ResultRecorder) -> list[Finding]:
    """Drain and undrain the nodes, then requeue the jobs. Return the errors that occurred.

    If a change to a node fails, no job is requeued, because the job could start on that node again.
    """
    findings: list[Finding] = []
    for kind, command_for in ((items.NODE, _node_command), (items.JOB, _requeue_command)):
        planned = [change for change in changes if change.key.kind == kind and change.result == "planned"]
        if findings:
            for change in planned:
                results.record(
                    change, "skipped", "the job is not requeued, because a node could not be drained"
                )
        elif planned:
            for change, result in zip(planned, await shell.run(*map(command_for, planned)), strict=True):
                results.record(change, "failed" if result.code else "done")
                if result.code:
                    findings.append(error("slurm", f"cannot change {change.key}: {result.error_text}"))
    return findings


def _node_command(change: Change) -> str:
    """Return the `scontrol` command that drains or undrains a node."""
    values = {"State": "DRAIN"} | {field.label: field.after for field in change.fields}
    words = (f"{name}={value}" for name, value in values.items())
    return shlex.join(["scontrol", "update", f"NodeName={change.key.name}", *words])


def _requeue_command(change: Change) -> str:
    return shlex.join(["scontrol", "requeue", change.key.name])


async def shorten_requeue_delay(shell: Shell, changes: Sequence[Change]) -> None:
    """Shorten the time that each requeued job must wait before starting again, to two seconds.

    By default, Slurm makes a requeued job wait two minutes. A short delay remains, because a job fails if
    Slurm kills the job and starts the job again on the same node within one second.
    """
    job_ids = [
        change.key.name for change in changes if change.key.kind == items.JOB and change.result == "done"
    ]
    deadline = time.monotonic() + _JOB_END_TIMEOUT
    with suppress(Failure):  # after a failure, the jobs only wait for the usual two minutes
        while job_ids and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_INTERVAL)
            queries = (
                shlex.join(["squeue", "--noheader", "--array", "--format=%T", f"--jobs={job_id}"])
                for job_id in job_ids
            )
            results = zip(job_ids, await shell.run(*queries), strict=True)
            states_by_job = {job_id: set(result.out.split()) for job_id, result in results}
            if pending := [job_id for job_id, states in states_by_job.items() if states == {"PENDING"}]:
                await shell.run(
                    *(f"scontrol update JobId={shlex.quote(job_id)} StartTime=now+2" for job_id in pending)
                )
            job_ids = [job_id for job_id, states in states_by_job.items() if "COMPLETING" in states]
