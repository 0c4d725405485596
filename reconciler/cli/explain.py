"""Defines the options of `reconciler explain`, and prints the command's result."""

from typing import Annotated

from typer import Argument, Context, Option

from reconciler.cli import options, terminal
from reconciler.cli.connect import chip_targets, with_targets
from reconciler.report.explain import explanation_json, explanation_text
from reconciler.report.json_output import finding_json


def explain(
    invocation: Context,
    target: Annotated[
        str,
        Argument(
            metavar="TARGET",
            help="The node, workload, pod or MaintenancePlan to explain, as [KIND/][NAMESPACE/]NAME, "
            "or a Slurm job's id.",
        ),
    ],
    namespace: Annotated[
        str | None, Option("--namespace", "-n", help="Look for TARGET only in this namespace.")
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    slurm: options.Slurm = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Explain why fault handling did or did not act on a pod, a workload, a node or a Slurm job."""
    with terminal.reporting_failure(output):
        from reconciler.commands.explain import read_explanation

        explanation, findings = with_targets(
            chip_targets(invocation, kubeconfig, context, slurm),
            lambda targets: read_explanation(targets, target, namespace),
        )
        listed = {"findings": list(map(finding_json, findings))} if findings else {}
        terminal.answer(
            output, explanation_json(explanation) | listed, explanation_text(explanation), findings
        )
