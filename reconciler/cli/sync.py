"""The options and the output of `sync`."""

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.connect import with_targets
from reconciler.commands.validate import validate_repository
from reconciler.report.sync import sync_text
from reconciler.targets.outcome import Outcome
from reconciler.targets.overrides import Overrides
from reconciler.targets.selection import TargetOptions, loader_for


def sync(
    repo: o.Repo = ".",
    rev: o.Rev = None,
    paths: o.Paths = None,
    config: o.ConfigFile = None,
    name: o.Name = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    slurm: o.Slurm = None,
    output: o.Output = o.Format.TEXT,
    full: o.Full = False,
    wait: o.Wait = False,
    timeout: o.Timeout = "5m",
    adopt: o.Adopt = False,
    prune: o.Prune = False,
    allow_empty: o.AllowEmpty = False,
    allow_mass_prune: o.AllowMassPrune = False,
    allow_restart: o.AllowRestart = False,
) -> None:
    """Apply, prune, and move faulted replicas, once. Exits 1 if something had to be left."""
    outcome = Outcome()
    with terminal.collecting(outcome):
        from reconciler.commands.sync import sync_once

        overrides = Overrides(
            adopt, prune, allow_empty, allow_mass_prune, full, o.seconds("--timeout", timeout), allow_restart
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
