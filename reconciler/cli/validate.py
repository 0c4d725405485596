"""The options and the output of `validate`."""

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.commands.validate import validate_repository
from reconciler.report.validate import valid_text
from reconciler.targets.outcome import Outcome
from reconciler.targets.selection import loader_for


def validate(
    repo: o.Repo = ".",
    rev: o.Rev = None,
    paths: o.Paths = None,
    config: o.ConfigFile = None,
    name: o.Name = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Check a repository, with no cluster."""
    outcome = Outcome()
    text = []
    with terminal.collecting(outcome):
        if desired := validate_repository(loader_for(repo, rev, paths, config, name), outcome):
            text = [valid_text(desired)]
    terminal.finish(outcome, output, text)
