"""Defines the options of `reconciler explain`, and prints the command's result."""

from typing import Annotated

from typer import Argument, Option

from reconciler.cli import options, terminal
from reconciler.cli.connect import with_cluster
from reconciler.report.explain import explanation_json, explanation_text


def explain(
    target: Annotated[
        str,
        Argument(metavar="TARGET", help="The node, workload or pod to explain, as [KIND/][NAMESPACE/]NAME."),
    ],
    namespace: Annotated[
        str | None, Option("--namespace", "-n", help="Look for TARGET only in this namespace.")
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Explain why fault handling did or did not act on a pod, a workload or a node."""
    with terminal.reporting_failure(output):
        from reconciler.commands.explain import read_explanation

        explanation = with_cluster(
            kubeconfig, context, lambda client: read_explanation(client, target, namespace)
        )
        terminal.answer(output, explanation_json(explanation), explanation_text(explanation))
