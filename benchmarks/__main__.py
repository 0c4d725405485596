"""Starts one control plane, runs the selected benchmarks, and prints a table of results."""

import asyncio
import os
import tempfile
from collections.abc import Awaitable, Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from benchmarks import baseline_benchmarks, fault_benchmarks, sync_benchmarks
from benchmarks.harness import Harness
from benchmarks.minimal_client import MinimalClient
from reconciler.sandbox import binaries, lifecycle
from reconciler.sandbox.settings import SandboxFolder, SandboxSettings, SimulatedPart


class Benchmark(StrEnum):
    SYNC = "sync"
    PLAN = "plan"
    CHANGE = "change"
    FAULTS = "faults"


def main(
    benchmarks: Annotated[
        list[Benchmark] | None, typer.Argument(help="The benchmarks to run. Default: all.")
    ] = None,
    churn: Annotated[
        float,
        typer.Option(
            min=0, help="How many minutes of continuous commits, drift and faults end the faults benchmark."
        ),
    ] = 30,
    baseline: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            resolve_path=True,
            help="The `reconciler` command of another release. sync and plan are compared with it alone.",
        ),
    ] = None,
) -> None:
    console = Console(stderr=True)
    programs = [binaries.locate(None, console), binaries.fetch_packages("flux-2", ["flux 2.*"], console)]

    async def measure(home: SandboxFolder) -> list[str]:
        async with MinimalClient.connect(home.kubeconfig) as api:
            harness = Harness(home, api, programs)
            steps: dict[Benchmark, Callable[[Harness], Awaitable[None]]] = {
                Benchmark.SYNC: sync_benchmarks.first_sync,
                Benchmark.PLAN: sync_benchmarks.plan,
                Benchmark.CHANGE: sync_benchmarks.one_change,
                Benchmark.FAULTS: lambda harness: fault_benchmarks.faults(harness, churn),
            }
            if baseline:
                steps[Benchmark.SYNC] = partial(baseline_benchmarks.first_sync, baseline=baseline)
                steps[Benchmark.PLAN] = partial(baseline_benchmarks.plan, baseline=baseline)
            for benchmark in Benchmark:
                if benchmark in (benchmarks or Benchmark):
                    await steps[benchmark](harness)
        return harness.rows

    with tempfile.TemporaryDirectory(prefix="reconciler-bench-") as folder:
        home = SandboxFolder(Path(folder))
        with lifecycle.running_sandbox(
            home, SandboxSettings(bin_dir=programs[0], without=set(SimulatedPart))
        ):
            rows = asyncio.run(measure(home))
    print(
        f"On {os.cpu_count()} cores:\n\n| Work | Reconciler | Peer | Result | Target |\n|---|---|---|---|---|"
    )
    print(*rows, sep="\n")


typer.run(main)
