"""Prints Kubernetes objects, for `render` and `install`."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from reconciler.cli import terminal
from reconciler.core.objects import Json
from reconciler.report import json_output, yaml_output


class RenderFormat(StrEnum):
    YAML = "yaml"
    TEXT = "text"
    JSON = "json"


RenderOutput = Annotated[
    RenderFormat,
    Option(
        "--output",
        "-o",
        envvar="RECONCILER_OUTPUT",
        help="The output format. `text` and `yaml` both print YAML. `json` prints a Kubernetes List.",
    ),
]


def write_objects(bodies: list[Json], output: RenderFormat) -> None:
    """Print objects as a YAML stream or as a JSON List."""
    if output is RenderFormat.JSON:
        terminal.write(json_output.dumps({"apiVersion": "v1", "kind": "List", "items": bodies}) + "\n")
    else:
        terminal.write(yaml_output.dumps(bodies))
