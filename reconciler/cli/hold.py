"""Defines the options of `reconciler hold`, and prints the command's result."""

from typing import Annotated

from typer import Option

from reconciler.cli import options, terminal
from reconciler.cli.connect import with_cluster
from reconciler.report.hold import hold_result_json, hold_text


def hold(
    node: options.Node,
    chip: options.Chip,
    reason: Annotated[
        str, Option(help="The reason for the hold. `status` and `explain` show this text.")
    ] = "held by hand",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Take a chip out of service. A pod that uses the chip is moved when enough other chips are free."""
    with terminal.reporting_failure(output):
        from reconciler.commands.hold import hold_chip

        options.check_reason(reason)
        result = with_cluster(kubeconfig, context, lambda client: hold_chip(client, node, chip, reason))
        terminal.answer(output, hold_result_json(result), hold_text(result), result.findings)
