"""The options and the output of `hold`."""

from typing import Annotated

from typer import Option

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.connect import with_cluster
from reconciler.report.hold import hold_text, order_json


def hold(
    node: o.Node,
    chip: o.Chip,
    reason: Annotated[str, Option(help="Why, for whoever finds it held.")] = "held by hand",
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Take a chip out of use now. Its pod moves when there is room."""
    with terminal.reporting_failure(output):
        from reconciler.commands.hold import hold_chip

        o.check_reason(reason)
        order = with_cluster(kubeconfig, context, lambda client: hold_chip(client, node, chip, reason))
        terminal.answer(output, order_json(order), hold_text(order), order.findings)
