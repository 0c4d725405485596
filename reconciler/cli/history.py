"""Defines the options of `reconciler history`, and prints the command's result."""

from reconciler.cli import options, terminal
from reconciler.cli.connect import with_targets
from reconciler.report.history import history_json, history_text
from reconciler.targets.selection import TargetOptions


def history(
    name: options.Name = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    slurm: options.Slurm = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Show the past syncs, and who suspended, resumed or rolled back, newest first."""
    with terminal.reporting_failure(output):
        from reconciler.commands.history import read_history

        past = with_targets(
            TargetOptions(kubeconfig, context, slurm), lambda targets: read_history(targets, name)
        )
        terminal.answer(output, history_json(past), history_text(past), past.findings)
