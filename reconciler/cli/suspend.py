"""The options and the output of `suspend`."""

from typing import Annotated

from typer import Option

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.connect import with_targets
from reconciler.core.errors import Failure
from reconciler.report.suspend import suspended_json, suspended_text
from reconciler.targets.selection import TargetOptions

OnlySync = Annotated[bool, Option("--sync", help="Only sync.")]


OnlyFaults = Annotated[
    bool, Option("--faults", help="Only fault handling, which is one for the whole cluster.")
]


# This has no environment variable, so that one set for `sync` cannot narrow a suspension.
OnlyApplication = Annotated[str | None, Option(help="Only this name's sync.")]


def suspend(
    sync: OnlySync = False,
    faults: OnlyFaults = False,
    name: OnlyApplication = None,
    reason: Annotated[str, Option(help="Why, for whoever finds it suspended.")] = "by hand",
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    slurm: o.Slurm = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Stop syncing and handling faults, or one of the two, until `resume`."""
    with terminal.reporting_failure(output):
        from reconciler.commands.suspend import set_suspensions

        o.check_reason(reason)
        done = with_targets(
            TargetOptions(kubeconfig, context, slurm),
            lambda targets: set_suspensions(targets, name, reason, **selected_scope(sync, faults, name)),
        )
        terminal.answer(output, suspended_json(done), suspended_text(done))


def selected_scope(sync: bool, faults: bool, name: str | None) -> dict[str, bool]:
    """Return whether the options select sync, fault handling, or both."""
    if name == "":
        raise Failure("usage", "--name is empty; give it a value, or leave it out")
    both = not (sync or faults or name)
    return {"sync": both or sync or bool(name), "faults": both or faults}
