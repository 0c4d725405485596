"""Compares a first `sync`, and a `plan` with no changes, with another release of the reconciler."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from statistics import median

from benchmarks.harness import RECONCILER, Harness, format_seconds

Command = Sequence[str | Path]

_STATE = "/api/v1/namespaces/reconciler-system/configmaps"
_PAIRS = 8
_MAX_RATIO = 1.15


async def first_sync(harness: Harness, baseline: Path) -> None:
    """Compare the first sync of 1,000 objects."""

    async def time_sync(command: Command, turn: int) -> float:
        repository = await harness.new_repository(f"first-{turn}", 1000)
        seconds = await harness.time_command(*command, "sync", repository.path)
        # Fault handling reads every inventory, and the baseline may not know this one's format.
        await harness.api.send("DELETE", f"{_STATE}/inventory-first-{turn}", {})
        return seconds

    await _compare(harness, "First `sync`, 1,000 objects", baseline, time_sync)


async def plan(harness: Harness, baseline: Path) -> None:
    """Compare a plan that finds no change, at two sizes of repository."""
    for objects in (1000, 10_000):
        path = (await harness.new_repository(f"baseline-{objects}", objects)).path
        await harness.time_command(baseline, "sync", path)  # both releases can read the older format

        async def time_plan(command: Command, turn: int, path: Path = path) -> float:
            return await harness.time_command(*command, "plan", path)

        await _compare(harness, f"`plan`, {objects:,} objects, nothing changed", baseline, time_plan)


async def _compare(
    harness: Harness, work: str, baseline: Path, measure: Callable[[Command, int], Awaitable[float]]
) -> None:
    samples: dict[Command, list[float]] = {RECONCILER: [], (baseline,): []}
    # The releases take turns to go first, because the control plane gets slower as it fills.
    for turn, command in enumerate([*samples, *reversed(samples)] * (_PAIRS // 2)):
        samples[command].append(await measure(command, turn))
    ours, theirs = map(median, samples.values())
    ratio = ours / theirs
    peer = f"baseline: {format_seconds(theirs)}"
    harness.report(
        work, format_seconds(ours), peer, f"{ratio:.2f}x its time", f"{_MAX_RATIO}x", met=ratio <= _MAX_RATIO
    )
