"""Defines the options of `reconciler resume`, and prints the command's result."""

from reconciler.cli import options, terminal
from reconciler.cli.connect import with_targets
from reconciler.cli.suspend import OnlyApplication, OnlyFaults, OnlySync, selected_scope
from reconciler.report.maintenance import resumed_work_json, resumed_work_text
from reconciler.report.suspend import resume_json, resume_text
from reconciler.targets.outcome import Outcome
from reconciler.targets.selection import TargetOptions


def resume(
    sync: OnlySync = False,
    faults: OnlyFaults = False,
    name: OnlyApplication = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    slurm: options.Slurm = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """End suspensions, reset the circuit breaker, and retry failed moves and maintenance."""
    with terminal.reporting_failure(output):
        from reconciler.commands.resume import clear_suspensions

        result = with_targets(
            TargetOptions(kubeconfig, context, slurm),
            lambda targets: clear_suspensions(targets, name, **selected_scope(sync, faults, name)),
        )
        if result.applications is None and result.ledgers is None:
            terminal.finish(Outcome(findings=list(result.findings)), output, [])
        terminal.answer(
            output,
            resume_json(result) | {"maintenance": resumed_work_json(result.ledgers)},
            [*resume_text(result), *resumed_work_text(result.ledgers)],
            result.findings,
            different=result.still_tripped,
        )
