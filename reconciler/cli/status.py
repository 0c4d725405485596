"""Defines the options of `reconciler status`, and prints the command's result."""

from reconciler.cli import options, terminal
from reconciler.cli.connect import with_targets
from reconciler.report.status import status_json, status_text
from reconciler.targets.selection import TargetOptions


def status(
    name: options.Name = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    slurm: options.Slurm = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Show the sync state, each chip's health and workload, the latest moves, and Slurm's queue."""
    with terminal.reporting_failure(output):
        from reconciler.commands.status import read_status

        result = with_targets(
            TargetOptions(kubeconfig, context, slurm), lambda targets: read_status(targets, name)
        )
        terminal.answer(output, status_json(result), status_text(result, terminal.out.width), result.findings)
