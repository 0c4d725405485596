"""`validate` and `render`, which need no cluster."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.core.findings import warning
from reconciler.core.masking import masked_object
from reconciler.core.objects import Json
from reconciler.core.wording import count
from reconciler.desired.apply_order import manifest_order
from reconciler.desired.model import revision_name
from reconciler.report import json_output, yaml_output
from reconciler.report.text import line
from reconciler.targets.outcome import Outcome
from reconciler.targets.selection import TARGETS
from reconciler.targets.selection import loader_for as loader_for


class RenderFormat(StrEnum):
    YAML = "yaml"
    TEXT = "text"
    JSON = "json"


class Target(StrEnum):
    KUBERNETES = "kubernetes"
    SLURM = "slurm"
    VERTEX = "vertex"


RenderOutput = Annotated[
    RenderFormat,
    Option("--output", "-o", envvar="RECONCILER_OUTPUT", help="YAML (text is the same), or a JSON List."),
]


def write_objects(bodies: list[Json], output: RenderFormat) -> None:
    if output is RenderFormat.JSON:
        terminal.write(json_output.dumps({"apiVersion": "v1", "kind": "List", "items": bodies}) + "\n")
    else:
        terminal.write(yaml_output.dumps(bodies))


def validate(
    repo: o.Repo = ".",
    rev: o.Rev = None,
    paths: o.Paths = None,
    config: o.ConfigFile = None,
    name: o.Name = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Check a repository, with no cluster."""
    outcome, text = Outcome(), []
    with terminal.collecting(outcome):
        desired = loader_for(repo, rev, paths, config, name).load()
        outcome.describe(desired)
        if not outcome.failed:
            policies = f"{len(desired.policies)} {'policy' if len(desired.policies) == 1 else 'policies'}"
            held = f"{count(outcome.objects, 'object')}, {count(len(desired.pools), 'pool')}, {policies}"
            text = [
                line(
                    ("Valid", "bold green"),
                    f": {held} in {revision_name(outcome.revision, outcome.uncommitted)}.",
                )
            ]
    terminal.finish(outcome, output, text)


def render(
    repo: o.Repo = ".",
    rev: o.Rev = None,
    paths: o.Paths = None,
    config: o.ConfigFile = None,
    name: o.Name = None,
    output: RenderOutput = RenderFormat.YAML,
    target: Annotated[
        Target, Option(help="Kubernetes objects, our file of slurm.conf_file, or Vertex's orchestratorSpec.")
    ] = Target.KUBERNETES,
    show_secrets: Annotated[
        bool, Option("--show-secrets", help="Print Secrets' values in place of ***.")
    ] = False,
) -> None:
    """Print what a repository stands for."""
    outcome = Outcome()
    with terminal.collecting(outcome):
        desired = loader_for(repo, rev, paths, config, name).load()
        outcome.describe(desired)
        if not outcome.failed and target is not Target.KUBERNETES:
            terminal.write(next(t.exporters[target] for t in TARGETS if target in t.exporters)(desired))
        elif not outcome.failed:
            if not desired.is_for_kubernetes:
                outcome.findings.append(
                    warning("target", "there is only Slurm here; give --target slurm or vertex")
                )
            bodies = [manifest.body for manifest in sorted(desired.manifests, key=manifest_order)]
            shown = bodies if show_secrets else [masked_object(body) for body in bodies]
            if shown != bodies:
                outcome.findings.append(
                    warning("masked", "Secrets are masked; give --show-secrets to apply this output")
                )
            write_objects(shown, output)
    as_json = outcome.failed and output is RenderFormat.JSON
    terminal.finish(outcome, o.Format.JSON if as_json else o.Format.TEXT, [])
