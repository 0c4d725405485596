"""Defines the options of `reconciler sync`, and prints the command's result."""

from reconciler.cli import options, terminal
from reconciler.cli.connect import with_targets
from reconciler.commands.validate import validate_repository
from reconciler.report.sync import sync_text
from reconciler.targets.outcome import Outcome
from reconciler.targets.selection import TargetOptions, loader_for
from reconciler.targets.sync_overrides import Overrides


def sync(
    repo: options.Repo = ".",
    rev: options.Rev = None,
    paths: options.Paths = None,
    config: options.ConfigFile = None,
    name: options.Name = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    slurm: options.Slurm = None,
    output: options.Output = options.Format.TEXT,
    full: options.Full = False,
    wait: options.Wait = False,
    timeout: options.Timeout = "5m",
    adopt: options.Adopt = False,
    prune: options.Prune = False,
    allow_empty: options.AllowEmpty = False,
    allow_mass_prune: options.AllowMassPrune = False,
    allow_restart: options.AllowRestart = False,
) -> None:
    """Sync one time: apply, prune, and move replicas off faulted chips.

    Exits 1 if some work is unfinished.
    """
    outcome = Outcome()
    with terminal.collecting(outcome):
        from reconciler.commands.sync import sync_once

        overrides = Overrides(
            adopt,
            prune,
            allow_empty,
            allow_mass_prune,
            full,
            options.seconds("--timeout", timeout),
            allow_restart,
            wait,
        )
        loader = loader_for(repo, rev, paths, config, name, allow_empty)
        if desired := validate_repository(loader, outcome):
            with_targets(
                TargetOptions(kubeconfig, context, slurm, adopt),
                lambda targets: sync_once(targets, loader, desired, overrides, outcome, wait=wait),
                loader,
                desired,
            )
    terminal.finish(outcome, output, sync_text(outcome), different=outcome.unfinished)
