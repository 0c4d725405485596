"""The options and the output of `render`."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.object_output import RenderFormat, RenderOutput, write_objects
from reconciler.commands.render import export, kubernetes_objects
from reconciler.commands.validate import validate_repository
from reconciler.targets.outcome import Outcome
from reconciler.targets.selection import loader_for


class RenderTarget(StrEnum):
    KUBERNETES = "kubernetes"
    SLURM = "slurm"
    VERTEX = "vertex"


def render(
    repo: o.Repo = ".",
    rev: o.Rev = None,
    paths: o.Paths = None,
    config: o.ConfigFile = None,
    name: o.Name = None,
    output: RenderOutput = RenderFormat.YAML,
    target: Annotated[
        RenderTarget,
        Option(
            help="What to print: Kubernetes objects, our part of slurm.conf, or Vertex's orchestratorSpec."
        ),
    ] = RenderTarget.KUBERNETES,
    show_secrets: Annotated[
        bool, Option("--show-secrets", help="Print Secrets' values in place of ***.")
    ] = False,
) -> None:
    """Print what a repository stands for."""
    outcome = Outcome()
    with terminal.collecting(outcome):
        desired = validate_repository(loader_for(repo, rev, paths, config, name), outcome)
        if desired and target is RenderTarget.KUBERNETES:
            write_objects(kubernetes_objects(desired, outcome, show_secrets=show_secrets), output)
        elif desired:
            terminal.write(export(desired, target))
    as_json = outcome.failed and output is RenderFormat.JSON
    terminal.finish(outcome, o.Format.JSON if as_json else o.Format.TEXT, [])
