"""The `reconciler` command."""

import io
import os
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from reconciler.cli import (
    controls,
    faults,
    installing,
    logs,
    offline,
    online,
    planning,
    sandbox,
    starting,
    terminal,
)

app = typer.Typer(
    help="GitOps for Huawei Ascend NPU clusters: applies a repository, and moves replicas off faulted chips.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        terminal.out.print(f"npu-reconciler {version('npu-reconciler')}")
        raise typer.Exit


@app.callback()
def _start(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    logs.start()


@app.command()
def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Then leave the sandbox, the loop and its status page running.")
    ] = False,
    folder: sandbox.Folder = None,
    bin_dir: sandbox.BinDir = None,
) -> None:
    """Tell the whole story on a sandbox, from nothing."""
    with terminal.reporting_failure():
        from reconciler.commands.demo.scenes import tell

        tell(bin_dir, folder, keep=keep)


app.command()(starting.init)
app.command("import")(starting.import_)
for command in (
    starting.schema,
    offline.validate,
    offline.render,
    planning.plan,
    online.sync,
    online.run,
    installing.install,
    online.status,
    controls.history,
    faults.explain,
    faults.hold,
    faults.release,
    controls.suspend,
    controls.resume,
    controls.rollback,
):
    app.command()(command)
app.command("diff", hidden=True)(planning.plan)
app.add_typer(sandbox.app, name="sandbox")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it too unwinds, and exits with 2
    try:
        app(prog_name="reconciler")
    except SystemExit as end:
        # Typer and Rich exit with 1 when our reader has gone, and 1 means "there are changes".
        if isinstance(end.__context__, BrokenPipeError):
            os._exit(terminal.FAILED)
        raise
