"""Defines the options of `reconciler init`, and prints the command's result."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from reconciler.cli import options, terminal
from reconciler.commands.init import init_repository
from reconciler.report.new_repository import new_repository_json, new_repository_text

NewFolder = Annotated[Path, Argument(metavar="DIR", help="The folder in which to create the repository.")]


def init(folder: NewFolder = Path(), output: options.Output = options.Format.TEXT) -> None:
    """Create a repository that contains example manifests."""
    with terminal.reporting_failure(output):
        created = init_repository(folder)
        terminal.answer(output, new_repository_json(created), new_repository_text(created), created.findings)
