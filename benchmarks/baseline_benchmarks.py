"""Compares a first `sync` and a `plan` with another release of the reconciler."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.generated_repository import OBJECTS_PER_SERVICE, service_objects
from benchmarks.harness import RECONCILER, Harness, format_seconds

Command = Sequence[str | Path]

_STATE = "/api/v1/namespaces/reconciler-system/configmaps"
_PAIRS = 8
_MAX_RATIO = 1.15
_CHANGED_OBJECTS = 5000
_MAX_RATIO_WITH_CHANGES = 1.5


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
    """Compare a plan that finds no change, at two sizes of repository, and a plan of a large change."""

    async def time_plan(command: Command, turn: int, exit_code: int = 0) -> float:
        return await harness.time_command(*command, "plan", repository.path, expect=exit_code)

    for objects in (1000, 10_000):
        repository = await harness.new_repository(f"baseline-{objects}", objects)
        await harness.time_command(baseline, "sync", repository.path)  # both releases read the older format
        await _compare(harness, f"`plan`, {objects:,} objects, nothing changed", baseline, time_plan)

    for number in range(_CHANGED_OBJECTS // OBJECTS_PER_SERVICE):
        bodies = service_objects(repository.name, number)
        for body in bodies:
            body["metadata"]["annotations"] = {"example.com/team": "serving"}
        repository.write(bodies[0]["metadata"]["name"], bodies)
    repository.commit()
    work = f"`plan`, {objects:,} objects, {_CHANGED_OBJECTS:,} changed"
    await _compare(harness, work, baseline, partial(time_plan, exit_code=1), _MAX_RATIO_WITH_CHANGES)


async def _compare(
    harness: Harness,
    work: str,
    baseline: Path,
    measure: Callable[[Command, int], Awaitable[float]],
    max_ratio: float = _MAX_RATIO,
) -> None:
    samples: dict[Command, list[float]] = {RECONCILER: [], (baseline,): []}
    # The releases take turns to go first, because the control plane gets slower as it fills.
    for turn, command in enumerate([*samples, *reversed(samples)] * (_PAIRS // 2)):
        samples[command].append(await measure(command, turn))
    ours, theirs = map(median, samples.values())
    ratio = ours / theirs
    peer = f"baseline: {format_seconds(theirs)}"
    harness.report(
        work, format_seconds(ours), peer, f"{ratio:.2f}x its time", f"{max_ratio}x", met=ratio <= max_ratio
    )
