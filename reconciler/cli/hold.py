"""Defines the options of `reconciler hold`, and prints the command's result."""

from dataclasses import replace
from typing import Annotated

from typer import Context, Option

from reconciler.cli import options, terminal
from reconciler.cli.connect import chip_targets, with_targets
from reconciler.report.chip_result import chip_result_json, chip_result_text


def hold(
    invocation: Context,
    node: options.Node,
    chip: options.Chip,
    reason: Annotated[
        str, Option(help="The reason for the hold. `status` and `explain` show this text.")
    ] = "held by hand",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    slurm: options.Slurm = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Take a chip out of service. A pod that uses the chip is moved when enough other chips are free.

    On Slurm, the chip's node is drained, and its jobs are requeued. Exits 1 if the node could not be drained.
    """
    with terminal.reporting_failure(output):
        from reconciler.commands.hold import hold as hold_on_targets

        options.check_reason(reason)
        result = with_targets(
            replace(chip_targets(invocation, kubeconfig, context, slurm), is_urgent=True),
            lambda targets: hold_on_targets(targets, node, chip, reason),
        )
        terminal.answer(
            output,
            chip_result_json(result),
            chip_result_text(result),
            result.findings,
            different=result.is_incomplete,
        )
