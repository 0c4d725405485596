"""The loop at a thousand nodes and 10,000 objects: how soon it evicts, and what it costs to keep running."""

import asyncio
import itertools
import time
from statistics import median

from benchmarks.bench import BARE, Bench, Process, p95, shown
from benchmarks.fleet import DECLARATIONS, Fleet
from benchmarks.repository import Repository, application

_SAMPLES, _STORMS, _STORM = 60, 3, 150
_IDLE = 60
_READS = ("get", "list", "watch")


async def faults(bench: Bench, churn_minutes: float) -> None:
    repository, fleet = await bench.synced(10_000), Fleet(bench.api)
    repository.write("fleet", DECLARATIONS)
    repository.commit()
    await fleet.build()
    async with asyncio.TaskGroup() as group:
        playing = group.create_task(fleet.run())
        async with bench.running(*BARE, "evict") as script:
            await script.says("watching")
            bare, bare_storm = await _evictions(bench, fleet)
        async with bench.loop(repository) as loop:
            ours, storm = await _evictions(bench, fleet)
            busy = await _while_syncing(fleet, loop, repository)
            for work, taken, peer, limit in (
                ("Fault to eviction, p95", ours, bare, 10),
                ("The same, while 10,000 objects sync", busy, bare, 50),
                (f"{_STORM} nodes fault at once", storm, bare_storm, 3),
            ):
                result, holds = f"{taken / peer:.1f}x its time", taken <= limit * peer
                bench.report(
                    work, shown(taken), f"bare script: {shown(peer)}", result, f"{limit}x", holds=holds
                )
            await _idle(bench, loop)
            if churn_minutes:
                await _churn(bench, fleet, loop, repository, churn_minutes)
        playing.cancel()


async def _evictions(bench: Bench, fleet: Fleet) -> tuple[float, float]:
    """The storms go first, so that the single faults meet a full ledger."""
    storms = []
    for _ in range(_STORMS):
        await bench.quiet()
        storms.append(await fleet.fail(_STORM, rest=2))
    await bench.quiet()
    return p95([await fleet.fail(1) for _ in range(_SAMPLES)]), median(storms)


async def _while_syncing(fleet: Fleet, loop: Process, repository: Repository) -> float:
    """Every object changes, so that each is parsed, dry-run and applied."""
    for number in range(repository.applications):
        bodies = application(repository.name, number)
        for body in bodies:
            body["metadata"]["labels"]["edition"] = "second"
        repository.write(f"app-{number:04}", bodies)
    commit, samples = repository.commit(), []
    await loop.push()
    syncing = asyncio.create_task(loop.says(f"synced {commit[:7]}"))
    while not syncing.done():
        samples.append(await fleet.fail(1))
    await syncing
    return p95(samples)


async def _idle(bench: Bench, loop: Process) -> None:
    await bench.quiet()
    await asyncio.sleep(10)
    with bench.audited() as requests:
        await asyncio.sleep(_IDLE)
    writes = sum(n for (verb, resource), n in requests.items() if verb not in _READS and resource != "leases")
    size, target = loop.mebibytes, "400 MiB, and none"
    result = f"{writes} writes but the Leases"
    bench.report(
        f"The loop, idle for {_IDLE} s",
        f"{size:.0f} MiB",
        "",
        result,
        target,
        holds=size < 400 and not writes,
    )


async def _churn(bench: Bench, fleet: Fleet, loop: Process, repository: Repository, minutes: float) -> None:
    """Over and over: a commit, drift, five faults, a scrape and a look at the page."""
    sizes, deadline = [], time.monotonic() + 60 * minutes
    for turn in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(1)):
        commit = repository.release([turn % repository.applications], turn)
        await loop.push()
        await loop.says(f"synced {commit[:7]}")
        drifted = f"app-{7 * turn % repository.applications:04}-files"
        path = f"/api/v1/namespaces/{repository.name}/configmaps/{drifted}"
        await bench.api.send("PATCH", path, {"data": {"app.conf": "by hand"}})
        await loop.says(drifted)
        await fleet.fail(5, rest=1)
        await asyncio.gather(loop.get("metrics"), loop.get("page/overview"))
        sizes.append(loop.mebibytes)
    part = max(len(sizes) // 6, 1)
    first, last = median(sizes[:part]), median(sizes[-part:])
    bench.report(
        f"The loop, over {minutes:g} minutes of churn ({len(sizes)} rounds)",
        f"{first:.0f} MiB, then {last:.0f}; {max(sizes):.0f} at most",
        "",
        f"{last / first - 1:+.1%}",
        "400 MiB, and within 5%",
        holds=last < 1.05 * first and max(sizes) < 400,
    )
