"""The options and the output of `explain`."""

from typing import Annotated

from typer import Argument, Option

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.connect import with_cluster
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
