"""Defines the options of `reconciler suspend`, and prints the command's result."""

from typing import Annotated

from typer import Option

from reconciler.cli import options, terminal
from reconciler.cli.connect import with_targets
from reconciler.core.errors import Failure
from reconciler.report.suspend import SuspendResult, suspend_json, suspend_text
from reconciler.targets.outcome import Outcome
from reconciler.targets.selection import TargetOptions

OnlySync = Annotated[
    bool,
    Option("--sync", help="Suspend or resume syncing from git. This option does not affect fault handling."),
]


OnlyFaults = Annotated[
    bool, Option("--faults", help="Suspend or resume fault handling. This affects the whole cluster.")
]


# This has no environment variable, so that one set for `sync` cannot narrow a suspension.
OnlyApplication = Annotated[
    str | None, Option(help="Suspend or resume syncing only for the application with this name.")
]


def suspend(
    sync: OnlySync = False,
    faults: OnlyFaults = False,
    name: OnlyApplication = None,
    reason: Annotated[
        str, Option(help="The reason for the suspension. `reconciler status` shows this text.")
    ] = "by hand",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    slurm: options.Slurm = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Suspend sync, fault handling or both, until you run `resume`."""
    outcome = Outcome()
    result = SuspendResult(outcome.findings)
    with terminal.collecting(outcome):
        from reconciler.commands.suspend import set_suspensions

        options.check_reason(reason)
        scope = selected_scope(sync, faults, name)
        with_targets(
            TargetOptions(kubeconfig, context, slurm, is_urgent=True),
            lambda targets: set_suspensions(targets, name, reason, result, **scope),
        )
    if result.primary is None:
        terminal.finish(outcome, output, suspend_text(result))
    terminal.answer(output, suspend_json(result), suspend_text(result), result.findings)


def selected_scope(sync: bool, faults: bool, name: str | None) -> dict[str, bool]:
    """Return what to suspend or resume, as a dict with the boolean entries `sync` and `faults`.

    The arguments are the values of --sync, --faults and --name. --name also selects sync. If none of the
    three options is given, both entries are true.
    """
    if name == "":
        raise Failure("usage", "--name is empty; give an application's name, or leave the option out")
    both = not (sync or faults or name)
    return {"sync": both or sync or bool(name), "faults": both or faults}
