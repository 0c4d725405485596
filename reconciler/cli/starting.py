"""`init`, `import` and `schema`: the ways to start a repository."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reconciler.api.json_schema import json_schema
from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.online import with_cluster
from reconciler.core.findings import Finding
from reconciler.core.wording import count
from reconciler.desired.render.renderer import all_kinds
from reconciler.desired.source import new_repository
from reconciler.desired.source.file_reader import read_one
from reconciler.report import json_output, yaml_output
from reconciler.report.text import line
from reconciler.targets.selection import TARGETS

_THEN_PLAN = ", commit, and run: reconciler plan"
_Folder = Annotated[Path, Argument(metavar="[DIR]", help="Where to write it.")]


def init(folder: _Folder = Path(), output: o.Output = o.Format.TEXT) -> None:
    """Start a repository from the example."""
    with terminal.reporting_failure(output):
        workflows, findings = new_repository.workflows(folder)
        files = new_repository.example() | workflows
        new_repository.start_repository(folder, files)
        _tell(
            folder,
            files,
            f"Put your nodes in desired-state/pools.yaml and your own images in the jobs{_THEN_PLAN}",
            output,
            findings,
        )


def import_(
    folder: _Folder = Path(),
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
        from reconciler.commands.import_ import import_cluster

        new_repository.check_vacant(folder)
        if vertex:
            bodies, findings = next(t.importers["vertex"] for t in TARGETS if "vertex" in t.importers)(
                read_one(vertex)
            )
            advice = "Look the files over, commit, and run: reconciler render --target vertex"
        else:
            found = with_cluster(
                kubeconfig, context, lambda client: import_cluster(client, namespaces or (), managers or ())
            )
            bodies, findings = dict(found.files), list(found.findings)
            advice = f"Secrets were not read, and stay as they are. Look the files over{_THEN_PLAN}"
        files = {file: yaml_output.dumps(each).removeprefix("---\n") for file, each in bodies.items()}
        new_repository.start_repository(folder, files)
        _tell(folder, files, advice, output, findings)


def schema(
    kind: Annotated[
        str | None, Argument(metavar="[KIND]", help="One of our kinds, or config for reconciler.yaml.")
    ] = None,
) -> None:
    """Print JSON Schema of our kinds, for editors."""
    with terminal.reporting_failure():
        terminal.write(json_output.dumps(json_schema(kind, all_kinds(TARGETS))) + "\n")


def _tell(
    folder: Path, files: Iterable[str], advice: str, output: o.Format, findings: Sequence[Finding] = ()
) -> None:
    names = list(files)
    text = [
        *(line(("+ ", "green"), name) for name in names),
        line((f"Wrote {count(len(names), 'file')} to {folder}.", "bold")),
        line(f"{advice} {shlex.quote(str(folder))}"),
    ]
    value = {
        "version": json_output.VERSION,
        "files": names,
        "findings": list(map(json_output.finding_json, findings)),
    }
    terminal.answer(output, value, text, findings)
