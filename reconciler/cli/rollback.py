"""The options and the output of `rollback`."""

from typing import Annotated

from typer import Option

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.connect import with_targets
from reconciler.core.errors import Failure
from reconciler.report.history import left_to_text
from reconciler.report.sync import sync_text
from reconciler.targets.outcome import Outcome
from reconciler.targets.overrides import Overrides
from reconciler.targets.selection import TargetOptions, loader_for


def rollback(
    repo: o.Repo = ".",
    to: Annotated[str | None, Option(help="The commit to go back to, if not the one synced before.")] = None,
    clear: Annotated[bool, Option("--clear", help="End the rollback, and follow the branch again.")] = False,
    rev: o.Rev = None,
    paths: o.Paths = None,
    config: o.ConfigFile = None,
    name: o.Name = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    slurm: o.Slurm = None,
    output: o.Output = o.Format.TEXT,
    wait: o.Wait = False,
    timeout: o.Timeout = "5m",
    allow_mass_prune: o.AllowMassPrune = False,
    allow_restart: o.AllowRestart = False,
) -> None:
    """Sync an earlier revision, and stay on it until the branch moves."""
    outcome, loop = Outcome(), None
    with terminal.collecting(outcome):
        from reconciler.commands.rollback import roll_back

        if to == "" or (to and clear):
            raise Failure("usage", "give --to a commit, or give --clear alone")
        overrides = Overrides(
            allow_mass_prune=allow_mass_prune,
            timeout=o.seconds("--timeout", timeout),
            allow_restart=allow_restart,
        )
        loader = loader_for(repo, rev, paths, config, name)
        loop = with_targets(
            TargetOptions(kubeconfig, context, slurm),
            lambda targets: roll_back(targets, loader, to, overrides, outcome, clear=clear, wait=wait),
            loader,
        )
    text = sync_text(outcome)
    terminal.finish(
        outcome, output, left_to_text(outcome, loop) if loop else text, different=outcome.unfinished
    )
