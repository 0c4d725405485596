"""Defines the options of `reconciler schema`, and prints the command's result."""

from typing import Annotated

from typer import Argument

from reconciler.cli import terminal
from reconciler.commands.schema import schema_of
from reconciler.report import json_output


def schema(
    kind: Annotated[
        str | None,
        Argument(
            metavar="KIND",
            help="The kind to print, such as NodePool. Use `config` for the schema of reconciler.yaml.",
        ),
    ] = None,
) -> None:
    """Print the JSON Schema of the reconciler's kinds, for use in editors."""
    with terminal.reporting_failure():
        terminal.write(json_output.dumps(schema_of(kind)) + "\n")
