"""`explain`, `hold` and `release`."""

from typing import Annotated

from typer import Argument, Option

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.online import with_cluster
from reconciler.report import hold as told
from reconciler.report.explain import explanation_json, explanation_text


def explain(
    target: Annotated[
        str, Argument(metavar="TARGET", help="A node, workload or pod: [KIND/][NAMESPACE/]NAME.")
    ],
    namespace: Annotated[str | None, Option("--namespace", "-n", help="Look only here.")] = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Say why a pod, workload or node was acted on, or was not."""
    with terminal.reporting_failure(output):
        from reconciler.commands.explain import read_explanation

        found = with_cluster(kubeconfig, context, lambda client: read_explanation(client, target, namespace))
        terminal.answer(output, explanation_json(found), explanation_text(found))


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
        from reconciler.commands import hold as orders

        o.check_reason(reason)
        order = with_cluster(kubeconfig, context, lambda client: orders.hold(client, node, chip, reason))
        terminal.answer(output, told.order_json(order), told.hold_text(order), order.findings)


def release(
    node: o.Node,
    chip: o.Chip,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Lift a hold, an escalation or ManuallySeparateNPU. Exits 1 if the chip stays out of use."""
    with terminal.reporting_failure(output):
        from reconciler.commands import hold as orders

        order = with_cluster(kubeconfig, context, lambda client: orders.release(client, node, chip))
        terminal.answer(
            output,
            told.order_json(order),
            told.release_text(order),
            order.findings,
            different=bool(order.isolations or order.standing_faults),
        )
