"""`history`, `rollback`, `suspend` and `resume`."""

from typing import Annotated

from typer import Option

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.offline import loader_for
from reconciler.cli.online import with_targets
from reconciler.core.errors import Failure
from reconciler.report import suspend as told
from reconciler.report.history import history_json, history_text, left_to_text
from reconciler.report.sync import sync_text
from reconciler.targets.outcome import Outcome
from reconciler.targets.overrides import Overrides
from reconciler.targets.selection import TargetOptions

_Sync = Annotated[bool, Option("--sync", help="Only sync.")]
_Faults = Annotated[bool, Option("--faults", help="Only fault handling, which is one for the whole cluster.")]
# With no variable: one that is set for `sync` must not narrow a brake.
_Name = Annotated[str | None, Option(help="Only this name's sync.")]


def history(
    name: o.Name = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    slurm: o.Slurm = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show what was synced, newest first."""
    with terminal.reporting_failure(output):
        from reconciler.commands.history import read_histories

        found = with_targets(
            TargetOptions(kubeconfig, context, slurm), lambda targets: read_histories(targets, name)
        )
        terminal.answer(output, history_json(found), history_text(found))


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
        from reconciler.commands import rollback as rolling_back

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
            lambda targets: rolling_back.rollback(
                targets, loader, to, overrides, outcome, clear=clear, wait=wait
            ),
            loader,
        )
    text = sync_text(outcome)
    terminal.finish(
        outcome, output, left_to_text(outcome, loop) if loop else text, different=outcome.unfinished
    )


def suspend(
    sync: _Sync = False,
    faults: _Faults = False,
    name: _Name = None,
    reason: Annotated[str, Option(help="Why, for whoever finds it suspended.")] = "by hand",
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    slurm: o.Slurm = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Stop syncing and handling faults, or one of the two, until `resume`."""
    with terminal.reporting_failure(output):
        from reconciler.commands import suspend as suspending

        o.check_reason(reason)
        done = with_targets(
            TargetOptions(kubeconfig, context, slurm),
            lambda targets: suspending.suspend(targets, name, reason, **_chosen(sync, faults, name)),
        )
        terminal.answer(output, told.suspended_json(done), told.suspended_text(done))


def resume(
    sync: _Sync = False,
    faults: _Faults = False,
    name: _Name = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    slurm: o.Slurm = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Lift suspensions, reset the breaker, and let moves that have stopped go again."""
    with terminal.reporting_failure(output):
        from reconciler.commands import resume as suspending

        done = with_targets(
            TargetOptions(kubeconfig, context, slurm),
            lambda targets: suspending.resume(targets, name, **_chosen(sync, faults, name)),
        )
        terminal.answer(
            output, told.resumption_json(done), told.resumption_text(done), different=done.still_tripped
        )


def _chosen(sync: bool, faults: bool, name: str | None) -> dict[str, bool]:
    if name == "":
        raise Failure("usage", "--name is empty; give it a value, or leave it out")
    both = not (sync or faults or name)
    return {"sync": both or sync or bool(name), "faults": both or faults}
