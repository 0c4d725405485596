"""The `sandbox` commands: `up`, `down`, `fault`, `heal`, `stop`, `start`, `restart`, `reboot`, `condition`.

The sandbox's modules are imported inside each function, so that the other `reconciler` commands start faster.
"""

import shlex
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from reconciler.cli import options, terminal
from reconciler.cli.connect import with_cluster
from reconciler.core.errors import Failure
from reconciler.core.wording import count, suggestion
from reconciler.sandbox.settings import ChipSplit, ConditionStatus, SandboxSettings, SimulatedPart
from reconciler.sandbox.simulated.hardware import FaultKind, Program
from reconciler.targets.outcome import Outcome
from reconciler.targets.selection import loader_for

if TYPE_CHECKING:
    from reconciler.kube.client import Client

app = Typer(help="Run a local Kubernetes control plane with simulated NPU nodes.", no_args_is_help=True)

Folder = Annotated[
    Path | None,
    Option(
        "--dir", metavar="DIR", envvar="RECONCILER_SANDBOX_DIR", help="The folder for the sandbox's files."
    ),
]
BinDir = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        envvar="RECONCILER_BIN_DIR",
        help="Use the etcd and kube-* programs in this folder instead of downloading the programs.",
    ),
]
Speed = Annotated[
    int,
    Option(
        min=1,
        max=100,
        metavar="FACTOR",
        help="Make the simulated kubelets and Device Plugins this many times faster than the real programs.",
    ),
]
_Chip = Annotated[str | None, Argument(metavar="CHIP", help=options.CHIP_HELP)]
_Program = Annotated[
    Program, Argument(metavar="PROGRAM", help="`kubelet`, or `plugin` for the Device Plugin.")
]


@app.command()
def up(
    repo: options.Repo = ".",
    rev: options.Rev = None,
    paths: options.Paths = None,
    config: options.ConfigFile = None,
    without: Annotated[
        list[SimulatedPart] | None,
        Option(
            metavar="COMPONENT",
            help=f"Do not simulate this component: {', '.join(SimulatedPart)}. Can be repeated.",
        ),
    ] = None,
    rescheduler: Annotated[
        bool,
        Option(
            "--rescheduler",
            help="Make the simulated Volcano evict faulted jobs that are labelled for rescheduling.",
        ),
    ] = False,
    hot_reset: Annotated[
        bool,
        Option("--hot-reset", help="Make the simulated Device Plugin reset faulted chips that are idle."),
    ] = False,
    split: Annotated[
        list[str] | None,
        Option(
            metavar="POOL=HOW",
            help="Let several pods use each chip of the NodePool POOL. HOW is `dynamic` for dynamic vNPUs, "
            "`static` for static vNPUs, or `shared` for shared chips. On HAMi, `shared` turns on soft "
            "slicing. Can be repeated.",
        ),
    ] = None,
    speed: Speed = 1,
    seed: Annotated[
        int | None,
        Option(metavar="NUMBER", help="Make each node pick its chips in the same order in every run."),
    ] = None,
    folder: Folder = None,
    bin_dir: BinDir = None,
) -> None:
    """Start a sandbox with the nodes of the repository's NodePools."""
    with terminal.reporting_failure():
        from reconciler.sandbox import binaries, lifecycle

        desired = loader_for(repo, rev, paths, config, None, allow_empty=True).load()
        outcome = Outcome()
        outcome.describe(desired)
        if outcome.failed:
            terminal.finish(outcome, options.Format.TEXT, [])
        home = lifecycle.sandbox_folder(folder)
        splits = _parse_splits(split or [], desired.pools)
        machines = lifecycle.machines_of(
            desired.pools.values(), splits, hot_reset=hot_reset, speed=speed, seed=seed
        )
        programs = binaries.locate(bin_dir, terminal.err)
        terminal.err.print("Starting the control plane...")
        with lifecycle.running_sandbox(
            home,
            SandboxSettings(
                bin_dir=programs, machines=machines, without=set(without or ()), rescheduler=rescheduler
            ),
            keep=True,
        ):
            chips = sum(machine.chips for machine in machines)
            size = f"{count(len(machines), 'node')} and {count(chips, 'chip')}"
            terminal.err.print(
                f"The sandbox is up, with {size}. To use it with kubectl and reconciler, run:\n"
            )
            terminal.out.print(f"export KUBECONFIG={shlex.quote(str(home.kubeconfig))}")
            if (programs / "kubectl").exists():
                terminal.out.print(f'export PATH="$PATH":{shlex.quote(str(programs))}')
            dir_option = f" --dir {shlex.quote(str(folder))}" if folder else ""
            terminal.err.print(f"\nTo stop the sandbox, run: reconciler sandbox down{dir_option}")


@app.command()
def down(folder: Folder = None) -> None:
    """Stop the sandbox and delete its data."""
    with terminal.reporting_failure():
        from reconciler.sandbox import lifecycle

        was_up = lifecycle.down(lifecycle.sandbox_folder(folder))
        terminal.out.print("The sandbox is down." if was_up else "No sandbox was running.")


@app.command()
def fault(
    node: options.Node,
    chip: _Chip = None,
    kind: Annotated[FaultKind, Option(help="The type of fault to simulate.")] = FaultKind.CHIP,
    code: Annotated[
        str | None, Option("--code", metavar="HEX", help="The fault code, in hexadecimal.")
    ] = None,
    level: Annotated[
        str | None,
        Option("--level", metavar="LEVEL", help="The fault level. For a chip, the default is SeparateNPU."),
    ] = None,
    flap: Annotated[
        int,
        Option(
            min=0,
            max=100,
            metavar="COUNT",
            help="Inject and clear the fault this many times, one second apart.",
        ),
    ] = 0,
    folder: Folder = None,
) -> None:
    """Make a simulated chip or node fail."""
    with terminal.reporting_failure():
        from reconciler.sandbox import fault_injection

        kubeconfig = _sandbox_kubeconfig(
            folder, SimulatedPart.NODED if kind is FaultKind.NODE else SimulatedPart.KUBELET
        )
        terminal.out.print(
            with_cluster(
                kubeconfig,
                None,
                lambda client: fault_injection.inject(
                    client, node, chip, kind, code, level, flap, terminal.err.print
                ),
            )
        )


@app.command()
def heal(
    node: Annotated[str | None, Argument(metavar="NODE", help="The node's name.")] = None,
    chip: _Chip = None,
    folder: Folder = None,
) -> None:
    """Clear the simulated faults of one chip, one node, or all nodes."""
    with terminal.reporting_failure():
        from reconciler.sandbox import fault_injection

        healed = with_cluster(
            _sandbox_kubeconfig(folder, SimulatedPart.KUBELET),
            None,
            lambda client: fault_injection.heal(client, node, chip),
        )
        terminal.out.print("\n".join(healed) or "There were no faults to clear.")


@app.command()
def stop(node: options.Node, program: _Program, folder: Folder = None) -> None:
    """Stop the kubelet or the Device Plugin of a simulated node."""
    from reconciler.sandbox import node_control

    _control_node(folder, lambda client: node_control.stop(client, node, program))


@app.command()
def start(node: options.Node, program: _Program, folder: Folder = None) -> None:
    """Start a kubelet or a Device Plugin that was stopped."""
    from reconciler.sandbox import node_control

    _control_node(folder, lambda client: node_control.start(client, node, program))


@app.command()
def restart(node: options.Node, program: _Program, folder: Folder = None) -> None:
    """Restart the kubelet or the Device Plugin of a simulated node."""
    from reconciler.sandbox import node_control

    _control_node(folder, lambda client: node_control.restart(client, node, program))


@app.command()
def reboot(node: options.Node, folder: Folder = None) -> None:
    """Reboot a simulated node."""
    from reconciler.sandbox import node_control

    _control_node(folder, lambda client: node_control.reboot(client, node))


@app.command()
def condition(
    node: options.Node,
    name: Annotated[str, Argument(metavar="TYPE", help="The condition's type, such as KernelDeadlock.")],
    status: Annotated[
        ConditionStatus, Argument(metavar="STATUS", case_sensitive=False, help="True, False or Unknown.")
    ] = ConditionStatus.TRUE,
    folder: Folder = None,
) -> None:
    """Set a condition of a simulated node, as a node problem detector does."""
    from reconciler.sandbox import node_control

    _control_node(folder, lambda client: node_control.set_condition(client, node, name, status))


def _control_node(folder: Path | None, action: Callable[["Client"], Awaitable[str]]) -> None:
    with terminal.reporting_failure():
        terminal.out.print(with_cluster(_sandbox_kubeconfig(folder, SimulatedPart.KUBELET), None, action))


def _parse_splits(values: list[str], pools: Collection[str]) -> dict[str, ChipSplit]:
    """Parse the POOL=HOW values of --split."""
    splits = {}
    for value in values:
        pool, _, how = value.partition("=")
        if pool not in pools:
            raise Failure("usage", f"--split: there is no NodePool {pool}; {suggestion(pool, pools)}")
        if how not in list(ChipSplit):
            raise Failure("usage", f"--split {value} is not a valid POOL=HOW; {suggestion(how, ChipSplit)}")
        splits[pool] = ChipSplit(how)
    return splits


def _sandbox_kubeconfig(folder: Path | None, needed: SimulatedPart) -> str:
    """Return the path of the running sandbox's kubeconfig.

    Raise an error if no sandbox is running, or if the sandbox does not simulate the component `needed`.
    """
    from reconciler.sandbox import lifecycle

    home = lifecycle.sandbox_folder(folder)
    if not lifecycle.is_up(home):
        raise Failure("sandbox", f"no sandbox is up in {home.root}; run: reconciler sandbox up")
    if needed in SandboxSettings.model_validate_json(home.settings.read_bytes()).without:
        raise Failure(
            "sandbox",
            f"this sandbox does not simulate {needed}; restart the sandbox, and leave out --without {needed}",
        )
    return str(home.kubeconfig)
