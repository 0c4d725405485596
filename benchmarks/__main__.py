"""Starts one control plane, measures, and prints the table."""

import asyncio
import os
import tempfile
from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from benchmarks import faulting, syncing
from benchmarks.bare import Api
from benchmarks.bench import Bench
from reconciler.sandbox import binaries, lifecycle
from reconciler.sandbox.settings import Home, Part, Settings


class Work(StrEnum):
    SYNC = "sync"
    PLAN = "plan"
    CHANGE = "change"
    FAULTS = "faults"


def main(
    works: Annotated[list[Work] | None, typer.Argument(help="What to measure, if not all.")] = None,
    churn: Annotated[float, typer.Option(min=0, help="Minutes of churn, after the faults.")] = 30,
) -> None:
    console = Console(stderr=True)
    programs = [binaries.locate(None, console), binaries.fetched("flux-2", ["flux 2.*"], console)]

    async def measure(home: Home) -> list[str]:
        async with Api.connect(home.kubeconfig) as api:
            bench = Bench(home, api, programs)
            steps: dict[Work, Callable[[Bench], Awaitable[None]]] = {
                Work.SYNC: syncing.first_sync,
                Work.PLAN: syncing.plan,
                Work.CHANGE: syncing.one_change,
                Work.FAULTS: lambda bench: faulting.faults(bench, churn),
            }
            for work in Work:
                if work in (works or Work):
                    await steps[work](bench)
        return bench.rows

    with tempfile.TemporaryDirectory(prefix="reconciler-bench-") as folder:
        home = Home(Path(folder))
        with lifecycle.running(home, Settings(bin_dir=programs[0], without=set(Part))):
            rows = asyncio.run(measure(home))
    print(
        f"On {os.cpu_count()} cores:\n\n| Work | Reconciler | Peer | Result | Target |\n|---|---|---|---|---|"
    )
    print(*rows, sep="\n")


typer.run(main)
