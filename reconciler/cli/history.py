"""The options and the output of `history`."""

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.connect import with_targets
from reconciler.report.history import history_json, history_text
from reconciler.targets.selection import TargetOptions


def history(
    name: o.Name = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    slurm: o.Slurm = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show what was synced, newest first."""
    with terminal.reporting_failure(output):
        from reconciler.commands.history import read_histories

        found = with_targets(
            TargetOptions(kubeconfig, context, slurm), lambda targets: read_histories(targets, name)
        )
        terminal.answer(output, history_json(found), history_text(found))
