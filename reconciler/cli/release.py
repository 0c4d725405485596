"""The options and the output of `release`."""

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.connect import with_cluster
from reconciler.report.hold import order_json, release_text


def release(
    node: o.Node,
    chip: o.Chip,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Lift a hold, an escalation or ManuallySeparateNPU. Exits 1 if the chip stays out of use."""
    with terminal.reporting_failure(output):
        from reconciler.commands.release import release_chip

        order = with_cluster(kubeconfig, context, lambda client: release_chip(client, node, chip))
        terminal.answer(
            output,
            order_json(order),
            release_text(order),
            order.findings,
            different=bool(order.isolations or order.standing_faults),
        )
