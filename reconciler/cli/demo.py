"""Defines the options of `reconciler demo`."""

from typing import Annotated

import typer

from reconciler.cli import sandbox, terminal


def demo(
    keep: Annotated[
        bool,
        typer.Option(
            "--keep", help="After the demo, leave the sandbox, the reconciler and the status page running."
        ),
    ] = False,
    speed: sandbox.Speed = 1,
    folder: sandbox.Folder = None,
    bin_dir: sandbox.BinDir = None,
) -> None:
    """Run a guided demo on a local sandbox cluster."""
    with terminal.reporting_failure():
        from reconciler.commands.demo.scenes import run_demo

        run_demo(bin_dir, folder, terminal.out, terminal.err, terminal.run, keep=keep, speed=speed)
