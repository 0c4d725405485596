"""`sandbox up`, `down`, `fault` and `heal`."""

import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from reconciler.cli import options as o
from reconciler.cli import terminal
from reconciler.cli.offline import loader_for
from reconciler.cli.online import with_cluster
from reconciler.core.errors import Failure
from reconciler.core.wording import count, suggestion
from reconciler.sandbox import binaries, lifecycle
from reconciler.sandbox.settings import Part, Settings, Split
from reconciler.sandbox.simulated.hardware import Kind
from reconciler.targets.outcome import Outcome

app = Typer(help="A real control plane on this machine, with simulated NPU nodes.", no_args_is_help=True)

Folder = Annotated[
    Path | None, Option("--dir", envvar="RECONCILER_SANDBOX_DIR", help="Where the sandbox keeps its files.")
]
BinDir = Annotated[
    Path | None, Option(envvar="RECONCILER_BIN_DIR", help="Use the etcd and kube-* programs in this folder.")
]
_Chip = Annotated[str | None, Argument(metavar="[CHIP]", help=o.CHIP_HELP)]


@app.command()
def up(
    repo: o.Repo = ".",
    rev: o.Rev = None,
    paths: o.Paths = None,
    config: o.ConfigFile = None,
    without: Annotated[list[Part] | None, Option(help="Leave a simulated part out; repeatable.")] = None,
    rescheduler: Annotated[
        bool, Option("--rescheduler", help="Have Volcano evict labelled jobs, as the real one does.")
    ] = False,
    hot_reset: Annotated[
        bool, Option("--hot-reset", help="Have the Device Plugin reset idle faulted chips.")
    ] = False,
    split: Annotated[
        list[str] | None,
        Option(metavar="POOL=HOW", help="Offer a pool's chips as dynamic or static vNPUs, or shared."),
    ] = None,
    folder: Folder = None,
    bin_dir: BinDir = None,
) -> None:
    """Start a sandbox with the nodes of the repository's NodePools."""
    with terminal.reporting_failure():
        outcome = Outcome()
        outcome.describe(desired := loader_for(repo, rev, paths, config, None, allow_empty=True).load())
        if outcome.failed:
            terminal.finish(outcome, o.Format.TEXT, [])
        home, splits = lifecycle.home_at(folder), _splits(split or [], desired.pools)
        machines = lifecycle.machines_of(desired.pools.values(), splits, hot_reset=hot_reset)
        programs = binaries.locate(bin_dir, terminal.err)
        terminal.err.print("Starting the control plane...")
        with lifecycle.running(
            home,
            Settings(
                bin_dir=programs, machines=machines, without=set(without or ()), rescheduler=rescheduler
            ),
            keep=True,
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
    node: o.Node,
    chip: _Chip = None,
    kind: Annotated[Kind, Option(help="What fails.")] = Kind.CHIP,
    code: Annotated[str | None, Option(help="The fault code, in hexadecimal.")] = None,
    level: Annotated[str | None, Option(help="The fault level; for a chip, SeparateNPU.")] = None,
    flap: Annotated[int, Option(min=0, max=100, help="Fail and heal this many times, a second apart.")] = 0,
    folder: Folder = None,
) -> None:
    """Make a simulated chip or node fail."""
    with terminal.reporting_failure():
        from reconciler.sandbox import fault_injection

        kubeconfig = _kubeconfig(folder, Part.NODED if kind is Kind.NODE else Part.KUBELET)
        terminal.out.print(
            with_cluster(
                kubeconfig,
                None,
                lambda client: fault_injection.fault(client, node, chip, kind, code, level, flap),
            )
        )


@app.command()
def heal(
    node: Annotated[str | None, Argument(metavar="[NODE]")] = None, chip: _Chip = None, folder: Folder = None
) -> None:
    """Heal one chip, one node, or all of them."""
    with terminal.reporting_failure():
        from reconciler.sandbox import fault_injection

        healed = with_cluster(
            _kubeconfig(folder, Part.KUBELET), None, lambda client: fault_injection.heal(client, node, chip)
        )
        terminal.out.print("\n".join(healed) or "Nothing was faulted.")


def _splits(given: list[str], pools: Collection[str]) -> dict[str, Split]:
    splits = {}
    for pool, _, how in (each.partition("=") for each in given):
        if pool not in pools:
            raise Failure("usage", f"--split: there is no NodePool {pool}; {suggestion(pool, pools)}")
        if how not in list(Split):
            raise Failure("usage", f"--split: write {pool}=HOW; {suggestion(how, Split)}")
        splits[pool] = Split(how)
    return splits


def _kubeconfig(folder: Path | None, needed: Part) -> str:
    """Always the sandbox's own, never the ambient one."""
    home = lifecycle.home_at(folder)
    if not lifecycle.is_up(home):
        raise Failure("sandbox", f"no sandbox is up in {home.root}; run: reconciler sandbox up")
    if needed in Settings.model_validate_json(home.settings.read_bytes()).without:
        raise Failure(
            "sandbox", f"this sandbox does not simulate that; start one that is not --without {needed}"
        )
    return str(home.kubeconfig)
