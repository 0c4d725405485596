"""Measures `run` with 1,000 nodes and 10,000 objects: its time to evict, its memory and its writes."""

import asyncio
import itertools
import time
from statistics import median

from benchmarks.generated_repository import GeneratedRepository, service_objects
from benchmarks.harness import MINIMAL_CLIENT, Harness, RunningProcess, format_seconds, p95
from benchmarks.simulated_fleet import DECLARATIONS, SimulatedFleet

_SAMPLES, _STORMS, _STORM_NODES = 60, 3, 150
_IDLE_SECONDS = 60
_READ_VERBS = ("get", "list", "watch")


async def faults(harness: Harness, churn_minutes: float) -> None:
    """Compare eviction times with the minimal client's, and then measure the loop's memory and writes."""
    repository = await harness.synced_repository(10_000)
    fleet = SimulatedFleet(harness.api)
    repository.write("fleet", DECLARATIONS)
    repository.commit()
    await fleet.build()
    async with asyncio.TaskGroup() as group:
        fleet_task = group.create_task(fleet.run())
        async with harness.running(*MINIMAL_CLIENT, "evict") as script:
            await script.wait_for_log("watching")
            bare, bare_storm = await _time_evictions(harness, fleet)
        async with harness.reconciler_loop(repository) as loop:
            ours, storm = await _time_evictions(harness, fleet)
            busy = await _time_evictions_during_sync(fleet, loop, repository)
            for work, seconds, peer, limit in (
                ("Fault to eviction, p95", ours, bare, 10),
                ("The same, while 10,000 objects sync", busy, bare, 50),
                (f"{_STORM_NODES} nodes fault at once", storm, bare_storm, 3),
            ):
                result = f"{seconds / peer:.1f}x its time"
                met = seconds <= limit * peer
                harness.report(
                    work,
                    format_seconds(seconds),
                    f"bare script: {format_seconds(peer)}",
                    result,
                    f"{limit}x",
                    met=met,
                )
            await _measure_idle_loop(harness, loop)
            if churn_minutes:
                await _measure_churn(harness, fleet, loop, repository, churn_minutes)
        fleet_task.cancel()


async def _time_evictions(harness: Harness, fleet: SimulatedFleet) -> tuple[float, float]:
    """Return the p95 time of a single fault, and the median time of a storm of faults.

    The storms run first, so that the ledger is already full when the single faults are measured.
    """
    storms = []
    for _ in range(_STORMS):
        await harness.wait_until_idle()
        storms.append(await fleet.fail(_STORM_NODES, pause=2))
    await harness.wait_until_idle()
    return p95([await fleet.fail(1) for _ in range(_SAMPLES)]), median(storms)


async def _time_evictions_during_sync(
    fleet: SimulatedFleet, loop: RunningProcess, repository: GeneratedRepository
) -> float:
    """Return the p95 time of a fault while a sync parses, dry-runs and applies every object."""
    for number in range(repository.services):
        bodies = service_objects(repository.name, number)
        for body in bodies:
            body["metadata"]["labels"]["edition"] = "second"
        repository.write(f"app-{number:04}", bodies)
    commit = repository.commit()
    samples = []
    await loop.send_webhook()
    syncing = asyncio.create_task(loop.wait_for_log(f"synced {commit[:7]}"))
    while not syncing.done():
        samples.append(await fleet.fail(1))
    await syncing
    return p95(samples)


async def _measure_idle_loop(harness: Harness, loop: RunningProcess) -> None:
    await harness.wait_until_idle()
    await asyncio.sleep(10)
    with harness.audited() as requests:
        await asyncio.sleep(_IDLE_SECONDS)
    writes = sum(
        count
        for (verb, resource), count in requests.items()
        if verb not in _READ_VERBS and resource != "leases"
    )
    size = loop.memory_mib
    target = "400 MiB, and none"
    result = f"{writes} writes but the Leases"
    harness.report(
        f"The loop, idle for {_IDLE_SECONDS} s",
        f"{size:.0f} MiB",
        "",
        result,
        target,
        met=size < 400 and not writes,
    )


async def _measure_churn(
    harness: Harness,
    fleet: SimulatedFleet,
    loop: RunningProcess,
    repository: GeneratedRepository,
    minutes: float,
) -> None:
    """Measure memory while repeating a commit, drift, five faults, a metrics scrape and a page load."""
    sizes = []
    deadline = time.monotonic() + 60 * minutes
    for turn in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(1)):
        commit = repository.release([turn % repository.services], turn)
        await loop.send_webhook()
        await loop.wait_for_log(f"synced {commit[:7]}")
        drifted = f"app-{7 * turn % repository.services:04}-files"
        path = f"/api/v1/namespaces/{repository.name}/configmaps/{drifted}"
        await harness.api.send("PATCH", path, {"data": {"app.conf": "by hand"}})
        await loop.wait_for_log(drifted)
        await fleet.fail(5, pause=1)
        await asyncio.gather(loop.get("metrics"), loop.get("page/overview"))
        sizes.append(loop.memory_mib)
    part = max(len(sizes) // 6, 1)
    first, last = median(sizes[:part]), median(sizes[-part:])
    harness.report(
        f"The loop, over {minutes:g} minutes of churn ({len(sizes)} rounds)",
        f"{first:.0f} MiB, then {last:.0f}; {max(sizes):.0f} at most",
        "",
        f"{last / first - 1:+.1%}",
        "400 MiB, and within 5%",
        met=last < 1.05 * first and max(sizes) < 400,
    )
