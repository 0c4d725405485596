"""The options and the output of `schema`."""

from typing import Annotated

from typer import Argument

from reconciler.cli import terminal
from reconciler.commands.schema import schema_of
from reconciler.report import json_output


def schema(
    kind: Annotated[
        str | None, Argument(metavar="KIND", help="One of our kinds, or config for reconciler.yaml.")
    ] = None,
) -> None:
    """Print JSON Schema of our kinds, for editors."""
    with terminal.reporting_failure():
        terminal.write(json_output.dumps(schema_of(kind)) + "\n")
