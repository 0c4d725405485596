"""The options and the output of `import`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.init import NewFolder
from reconciler.report.new_repository import new_repository_json, new_repository_text


def import_(
    folder: NewFolder = Path(),
    namespaces: Annotated[
        list[str] | None, Option("--namespace", "-n", help="Only this namespace; repeatable.")
    ] = None,
    managers: Annotated[
        list[str] | None,
        Option("--manager", help="Also what this field manager made, such as helm; repeatable."),
    ] = None,
    vertex: Annotated[
        Path | None, Option(metavar="FILE", help="Read this JSON of a Vertex AI cluster, and no Kubernetes.")
    ] = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Start a repository from what kubectl has put in a cluster, and from its nodes; or from Vertex AI."""
    with terminal.reporting_failure(output):
        from reconciler.commands.import_ import import_cluster, import_file

        if vertex:
            created = import_file(folder, "vertex", vertex)
        else:
            created = terminal.run(
                import_cluster(folder, kubeconfig, context, namespaces or (), managers or ())
            )
        terminal.answer(output, new_repository_json(created), new_repository_text(created), created.findings)
