"""Defines the options of `reconciler import`, and prints the command's result."""

from pathlib import Path
from typing import Annotated

from typer import Option

from reconciler.cli import options, terminal
from reconciler.cli.init import NewFolder
from reconciler.report.new_repository import new_repository_json, new_repository_text


def import_(
    folder: NewFolder = Path(),
    namespaces: Annotated[
        list[str] | None, Option("--namespace", "-n", help="Import only this namespace. Can be repeated.")
    ] = None,
    managers: Annotated[
        list[str] | None,
        Option(
            "--manager",
            help="Also import the objects that this field manager wrote, such as `helm`. Can be repeated.",
        ),
    ] = None,
    vertex: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Import a Vertex AI cluster's JSON file instead of a Kubernetes cluster."
        ),
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Create a repository from an existing cluster.

    From Kubernetes, imports the NPU nodes and the objects that kubectl created. With --vertex, imports a
    Vertex AI cluster instead.
    """
    with terminal.reporting_failure(output):
        from reconciler.commands.import_ import import_cluster, import_file

        if vertex:
            created = import_file(folder, "vertex", vertex)
        else:
            created = terminal.run(
                import_cluster(folder, kubeconfig, context, namespaces or (), managers or ())
            )
        terminal.answer(output, new_repository_json(created), new_repository_text(created), created.findings)
