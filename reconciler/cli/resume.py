"""The options and the output of `resume`."""

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.connect import with_targets
from reconciler.cli.suspend import OnlyApplication, OnlyFaults, OnlySync, selected_scope
from reconciler.report.suspend import resumption_json, resumption_text
from reconciler.targets.selection import TargetOptions


def resume(
    sync: OnlySync = False,
    faults: OnlyFaults = False,
    name: OnlyApplication = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    slurm: o.Slurm = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Lift suspensions, reset the breaker, and let moves that have stopped go again."""
    with terminal.reporting_failure(output):
        from reconciler.commands.resume import clear_suspensions

        done = with_targets(
            TargetOptions(kubeconfig, context, slurm),
            lambda targets: clear_suspensions(targets, name, **selected_scope(sync, faults, name)),
        )
        terminal.answer(output, resumption_json(done), resumption_text(done), different=done.still_tripped)
