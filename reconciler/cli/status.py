"""The options and the output of `status`."""

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.connect import with_targets
from reconciler.report.status import status_json, status_text
from reconciler.targets.selection import TargetOptions


def status(
    name: o.Name = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    slurm: o.Slurm = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show what is synced, every chip's health and tenant, and the latest moves; or Slurm's queue."""
    with terminal.reporting_failure(output):
        from reconciler.commands.status import read_status

        found = with_targets(
            TargetOptions(kubeconfig, context, slurm), lambda targets: read_status(targets, name)
        )
        terminal.answer(output, status_json(found), status_text(found, terminal.out.width), found.findings)
