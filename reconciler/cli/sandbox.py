"""`sandbox up`, `down`, `fault` and `heal`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.offline import loader_for
from reconciler.cli.online import with_cluster
from reconciler.sandbox import binaries, lifecycle
from reconciler.sandbox.hardware import DEFAULT_CODE, DEFAULT_LEVEL
from reconciler.sandbox.settings import Part, Settings
from reconciler.spec.findings import Failure, count
from reconciler.spec.outcome import Outcome

app = Typer(help="A real control plane on this machine, with simulated NPU nodes.", no_args_is_help=True)

Folder = Annotated[
    Path | None, Option("--dir", envvar="RECONCILER_SANDBOX_DIR", help="Where the sandbox keeps its files.")
]
BinDir = Annotated[
    Path | None, Option(envvar="RECONCILER_BIN_DIR", help="Use the etcd and kube-* programs in this folder.")
]
_CHIP = "A chip's number, or its name, such as Ascend910-3."


@app.command()
def up(
    repo: o.Repo = ".",
    rev: o.Rev = None,
    paths: o.Paths = None,
    config: o.ConfigFile = None,
    without: Annotated[list[Part] | None, Option(help="Leave a simulated part out; repeatable.")] = None,
    folder: Folder = None,
    bin_dir: BinDir = None,
) -> None:
    """Start a sandbox with the nodes of the repository's NodePools."""
    with terminal.reporting_failure():
        outcome = Outcome()
        outcome.describe(desired := loader_for(repo, rev, paths, config, None, allow_empty=True).load())
        if outcome.failed:
            terminal.finish(outcome, o.Format.TEXT, [])
        home, machines = lifecycle.home_at(folder), lifecycle.machines_of(desired.pools.values())
        programs = binaries.locate(bin_dir, terminal.err)
        terminal.err.print("Starting the control plane...")
        with lifecycle.running(
            home, Settings(bin_dir=programs, machines=machines, without=set(without or ())), keep=True
        ):
            size = f"{count(len(machines), 'node')} and {count(sum(each.chips for each in machines), 'chip')}"
            terminal.err.print(f"The sandbox is up, with {size}. To point kubectl and reconciler at it:\n")
            terminal.out.print(f"export KUBECONFIG={shlex.quote(str(home.kubeconfig))}")
            if (programs / "kubectl").exists():
                terminal.out.print(f'export PATH="$PATH":{shlex.quote(str(programs))}')
            where = f" --dir {shlex.quote(str(folder))}" if folder else ""
            terminal.err.print(f"\nEnd it with: reconciler sandbox down{where}")


@app.command()
def down(folder: Folder = None) -> None:
    """Stop the sandbox and delete its data."""
    with terminal.reporting_failure():
        was_up = lifecycle.down(lifecycle.home_at(folder))
        terminal.out.print("The sandbox is down." if was_up else "No sandbox was running.")


@app.command()
def fault(
    node: Annotated[str, Argument(metavar="NODE")],
    chip: Annotated[str, Argument(metavar="CHIP", help=_CHIP)],
    code: Annotated[str, Option(help="The fault code, in hexadecimal.")] = DEFAULT_CODE,
    level: Annotated[str, Option(help="The fault level.")] = DEFAULT_LEVEL,
    folder: Folder = None,
) -> None:
    """Make a simulated chip fail."""
    with terminal.reporting_failure():
        from reconciler.sandbox import injection

        name = with_cluster(
            _kubeconfig(folder), None, lambda client: injection.fault(client, node, chip, code, level)
        )
        terminal.out.print(f"{node} {name} reports {level}.")


@app.command()
def heal(
    node: Annotated[str | None, Argument(metavar="[NODE]")] = None,
    chip: Annotated[str | None, Argument(metavar="[CHIP]", help=_CHIP)] = None,
    folder: Folder = None,
) -> None:
    """Heal one chip, every chip of a node, or all of them."""
    with terminal.reporting_failure():
        from reconciler.sandbox import injection

        healed = with_cluster(_kubeconfig(folder), None, lambda client: injection.heal(client, node, chip))
        terminal.out.print(
            "\n".join(f"{at} {name} is healthy." for at, name in healed) or "No chip was faulted."
        )


def _kubeconfig(folder: Path | None) -> str:
    """Always the sandbox's own, never the ambient one."""
    home = lifecycle.home_at(folder)
    if not lifecycle.is_up(home):
        raise Failure("sandbox", f"no sandbox is up in {home.root}; run: reconciler sandbox up")
    if Part.KUBELET in Settings.model_validate_json(home.settings.read_bytes()).without:
        raise Failure("sandbox", "this sandbox simulates no chips; start one that is not --without kubelet")
    return str(home.kubeconfig)
