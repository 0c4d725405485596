"""Drains and undrains nodes, and requeues their jobs."""

import shlex
from collections.abc import Sequence

from reconciler.slurm.shell import Shell
from reconciler.spec.findings import Finding, error
from reconciler.spec.outcome import Change
from reconciler.spec.slurm import items


async def carry_out(shell: Shell, changes: Sequence[Change]) -> list[Finding]:
    """No job is requeued unless every drain has held: it could come straight back."""
    findings: list[Finding] = []
    for kind, command in ((items.NODE, _update), (items.JOB, _requeue)):
        due = [each for each in changes if each.key.kind == kind and each.result == "planned"]
        if findings:
            for change in due:
                change.result, change.reason = "skipped", "a node could not be drained"
        elif due:
            for change, answer in zip(due, await shell.ask(*map(command, due)), strict=True):
                change.result = "failed" if answer.code else "done"
                if answer.code:
                    findings.append(error("slurm", f"cannot change {change.key}: {answer.complaint}"))
    return findings


def _update(change: Change) -> str:
    """UNDRAIN, since RESUME would also bring back a node that is down."""
    values = {"State": "DRAIN"} | {each.label: each.after for each in change.fields}
    words = (f"{name}={value}" for name, value in values.items())
    return shlex.join(["scontrol", "update", f"NodeName={change.key.name}", *words])


def _requeue(change: Change) -> str:
    """Slurm would make it wait two minutes. That can be lifted once its steps have ended."""
    job = shlex.quote(change.key.name)
    return (
        f"scontrol requeue {job} && for _ in $(seq 50); do "
        f"scontrol update JobId={job} StartTime=now && break; sleep 0.1; done"
    )
