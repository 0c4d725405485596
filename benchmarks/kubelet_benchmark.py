"""Measures the time from a device plugin's report to the eviction, on real kubelets.

Every chip is in use, so a replacement waits for the faulty chip's node, and takes that chip if it can.
"""

import asyncio
import itertools
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.harness import MINIMAL_CLIENT, format_seconds, p95, result_row
from benchmarks.minimal_client import MinimalClient
from tests.support.cluster import RunningPod
from tests.support.real_nodes.fleet import NODES, Fleet, real_fleet
from tests.support.real_nodes.npus import CHIPS_PER_NODE
from tests.support.real_nodes.workload import Workload
from tests.support.waiting import until

_FAULTS = 20
_REPLICAS = len(NODES) * CHIPS_PER_NODE
_PODS = "/api/v1/namespaces/default/pods"
_EVICTION_TIMEOUT = 60


@dataclass
class Measurements:
    """What happened in one evictor's series of faults."""

    seconds: list[float] = field(default_factory=list)
    misplaced: int = 0  # the faults whose chip a replacement was scheduled for, or was given


def report_to_eviction(bin_dir: Path) -> list[str]:
    """Measure the bare script and then the installed reconciler, and return the rows of results."""
    with real_fleet(bin_dir) as fleet:
        workload = Workload(fleet.cluster, "chat", NODES, _REPLICAS, chips=1)
        workload.wait_until_running(_REPLICAS, timeout=300)
        enclosure = fleet.cluster.enclosure
        environment = {"KUBECONFIG": str(fleet.cluster.inner_kubeconfig)}
        script = enclosure.start("bare-script", *MINIMAL_CLIENT, "evict", env=environment)
        enclosure.wait_for(
            lambda: "watching" in enclosure.log_of("bare-script").read_text(), "bare-script", script
        )
        bare = _measure(fleet, workload)
        script.terminate()
        script.wait()

        fleet.install_reconciler()
        ours = _measure(fleet, workload)
    rows = _rows(ours, bare)
    if ours.misplaced:
        raise RuntimeError(f"in {ours.misplaced} of {_FAULTS} faults, a replacement landed on the bad chip")
    return rows


def _measure(fleet: Fleet, workload: Workload) -> Measurements:
    """Fail the chip of one pod after another, taking the nodes in turn."""
    # Only pods that were there at the start, because the move of a replacement has a back-off.
    pods = workload.running()
    by_node = ([pod for pod in pods if pod.node == node] for node in NODES)
    victims = itertools.islice(itertools.chain.from_iterable(zip(*by_node, strict=True)), _FAULTS)
    measurements = Measurements()
    for victim in victims:
        measurements.seconds.append(asyncio.run(_time_eviction(fleet, workload, victim)))
        measurements.misplaced += _recover(fleet, workload, victim)
    return measurements


async def _time_eviction(fleet: Fleet, workload: Workload, victim: RunningPod) -> float:
    """Fail a pod's chip, and return the seconds from the plugin's report until the pod is terminating."""
    npus = fleet.npus[victim.node]
    npus.clear_journal()
    [chip] = workload.chips_in_container(victim)
    async with MinimalClient.connect(fleet.cluster.home.kubeconfig) as api:
        version = await api.resource_version(_PODS)
        # Later, so that the watch is already open.
        asyncio.get_running_loop().call_later(0.5, npus.fail, chip)
        async with asyncio.timeout(_EVICTION_TIMEOUT):
            async for _, pod in api.watch(_PODS, version):
                if pod["metadata"]["uid"] == victim.uid and "deletionTimestamp" in pod["metadata"]:
                    break
        evicted_at = time.time()
    reported_at: float = next(entry["at"] for entry in npus.journal("report") if entry["unhealthy"])
    return evicted_at - reported_at


def _recover(fleet: Fleet, workload: Workload, victim: RunningPod) -> bool:
    """End the fault once the scheduler knows of it. Return whether a replacement landed on the chip."""
    npus, cluster = fleet.npus[victim.node], fleet.cluster
    until(lambda: cluster.get("pod", victim.name) is None)
    until(lambda: npus.allocatable < CHIPS_PER_NODE and not fleet.is_isolated(victim.node))
    # The kubelet usually knows of the fault, and refuses a pod that was scheduled for the chip.
    is_misplaced = bool(npus.faulty_allocations() or workload.failed() or not workload.unscheduled())
    npus.recover()
    fleet.wait_until_healthy()
    workload.wait_until_running(_REPLICAS)
    for pod in workload.failed():
        cluster.delete("pod", pod["metadata"]["name"])
    return is_misplaced


def _rows(ours: Measurements, bare: Measurements) -> list[str]:
    def spread(seconds: list[float]) -> str:
        return f"{format_seconds(median(seconds))}; {format_seconds(max(seconds))}"

    seconds, peer = p95(ours.seconds), p95(bare.seconds)
    return [
        result_row(
            f"Report to eviction on real kubelets, p95 of {_FAULTS}",
            format_seconds(seconds),
            f"bare script: {format_seconds(peer)}",
            f"{seconds / peer:.1f}x its time",
            "1 s, and 10x",
            met=seconds < 1 and seconds <= 10 * peer,
        ),
        result_row(
            "The same: median; slowest", spread(ours.seconds), f"bare script: {spread(bare.seconds)}", ""
        ),
        result_row(
            "Faults with a replacement scheduled for the bad chip",
            f"{ours.misplaced} of {_FAULTS}",
            f"bare script: {bare.misplaced} of {_FAULTS}",
            "",
            "none",
            met=not ours.misplaced,
        ),
    ]
