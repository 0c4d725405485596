"""`validate` and `render`, which need no cluster."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.core.errors import Failure
from reconciler.core.findings import warning
from reconciler.core.masking import masked_object
from reconciler.core.objects import Json
from reconciler.core.wording import count
from reconciler.desired.apply_order import manifest_order
from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired
from reconciler.desired.source.repository import Repository, Request
from reconciler.report import json_output, yaml_output
from reconciler.report.text import line, revision_name
from reconciler.targets.outcome import Outcome
from reconciler.targets.slurm import conf_file
from reconciler.targets.slurm.vertex import slurm_spec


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


def loader_for(
    repo: str,
    rev: str | None,
    paths: list[str] | None,
    config: str | None,
    name: str | None,
    allow_empty: bool = False,
) -> Loader:
    return Loader(Repository(Request(repo, rev, tuple(paths or ()), config, name)), allow_empty=allow_empty)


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
            terminal.write(_slurm_text(desired, target))
        elif not outcome.failed:
            if desired.is_slurm_alone:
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


def _slurm_text(desired: Desired, target: Target) -> str:
    if desired.slurm is None:
        raise Failure("usage", f"--target {target} needs a SlurmCluster; declare one")
    if target is Target.SLURM:
        return conf_file.text_of(desired.slurm.items)
    return json_output.dumps({"orchestratorSpec": {"slurmSpec": slurm_spec(desired.slurm.cluster)}}) + "\n"
