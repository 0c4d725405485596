"""The options and the output of `install`."""

from typing import Annotated

from typer import Option

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.object_output import RenderFormat, RenderOutput, write_objects
from reconciler.commands.install import install_objects
from reconciler.desired.source.repository import SourceOptions


def install(
    repo: o.Repo = ".",
    rev: o.Rev = None,
    paths: o.Paths = None,
    config: o.ConfigFile = None,
    name: o.Name = None,
    image: Annotated[
        str | None, Option(envvar="RECONCILER_IMAGE", help="Where you pushed the image of the Dockerfile.")
    ] = None,
    resources: Annotated[
        list[str] | None,
        Option(
            "--resource",
            metavar="PLURAL[.GROUP]",
            help="Let it sync only these, and not every kind; repeatable.",
        ),
    ] = None,
    interval: o.Interval = "30s",
    dry_run: o.DryRun = False,
    webhook: o.Webhook = None,
    output: RenderOutput = RenderFormat.YAML,
) -> None:
    """Print the manifests that run the loop in a cluster. For a folder, it follows the folder's origin."""
    with terminal.reporting_failure():
        o.seconds("--interval", interval)
        request = SourceOptions(repo, rev, tuple(paths or ()), config, name)
        objects, findings = install_objects(
            request, image, resources or (), interval=interval, webhook=webhook, dry_run=dry_run
        )
        write_objects(objects, output)
        terminal.show_findings(findings)
