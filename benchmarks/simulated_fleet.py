"""A thousand nodes with a pod on every chip. This module acts as their kubelets, plugins and controllers."""

import asyncio
import hashlib
import itertools
import json
import time
from collections.abc import Sequence

from benchmarks.minimal_client import (
    APPLY,
    CHIP,
    REAL_CHIPS,
    REPORT_PREFIX,
    REPORTS,
    Json,
    MinimalClient,
    for_each,
)

NODES, CHIPS, WORKLOADS = 1000, 8, 100

_PODS = "/api/v1/namespaces/fleet/pods"
_API_VERSION = "npu-reconciler.dev/v1alpha1"
_REWRITE_EVERY = 300  # as an idle Device Plugin does
DECLARATIONS: list[Json] = [
    {
        "apiVersion": _API_VERSION,
        "kind": "NodePool",
        "metadata": {"name": "a2"},
        "spec": {"product": "atlas-800i-a2", "nodes": [f"npu-[000-{NODES - 1}]"]},
    },
    {
        "apiVersion": _API_VERSION,
        "kind": "FaultPolicy",
        "metadata": {"name": "fleet"},
        "spec": {"namespaces": ["fleet"], "mode": "grace", "maxMoves": 200},
    },
]


class SimulatedFleet:
    """Creates the nodes and pods, fails chips, and measures how soon their pods are evicted."""

    def __init__(self, api: MinimalClient) -> None:
        self._api = api
        self._owners: list[Json] = []
        self._pod_by_chip: dict[tuple[int, int], str] = {}
        self._awaited_evictions: dict[str, asyncio.Future[float]] = {}
        self._faulted: set[int] = set()
        self._serial = itertools.count()
        # No chip fails twice, because the reconciler delays moving a replacement pod that also has a fault.
        self._next_chips = ((node, chip) for chip in itertools.cycle(range(CHIPS)) for node in range(NODES))

    async def build(self) -> None:
        await self._api.send("POST", "/api/v1/namespaces", {"metadata": {"name": "fleet"}})
        for number in range(WORKLOADS):
            self._owners.append(
                await self._api.send("POST", "/apis/apps/v1/namespaces/fleet/deployments", _workload(number))
            )
        await for_each(range(NODES), lambda node: self._api.send("POST", "/api/v1/nodes", _node(node)))
        await for_each(itertools.product(range(NODES), range(CHIPS)), self._start_pod)
        await for_each(range(NODES), self._publish_report)

    async def run(self) -> None:
        """Rewrite the reports as idle Device Plugins do, and watch for evictions, until cancelled."""

        async def rewrite_reports() -> None:
            for node in itertools.cycle(range(NODES)):
                await asyncio.sleep(_REWRITE_EVERY / NODES)
                if node not in self._faulted:
                    await self._publish_report(node)

        async def watch_evictions() -> None:
            async for _, pod in self._api.watch(_PODS, await self._api.resource_version(_PODS)):
                if "deletionTimestamp" in pod["metadata"]:
                    eviction = self._awaited_evictions.pop(pod["metadata"]["name"], None)
                    if eviction:
                        eviction.set_result(time.perf_counter())
                    elif pod["metadata"]["name"] in self._pod_by_chip.values():
                        raise RuntimeError(f"{pod['metadata']['name']} was evicted from a healthy chip")

        await asyncio.gather(rewrite_reports(), watch_evictions())

    async def fail(self, nodes: int, pause: float = 0.2) -> float:
        """Fail one chip on each of `nodes` nodes, then heal them and replace their pods.

        Return the seconds from sending the reports until all the affected pods are seen terminating.
        """
        locations = list(itertools.islice(self._next_chips, nodes))
        self._faulted = {node for node, _ in locations}
        await for_each(locations, lambda location: self._set_allocatable(location[0], CHIPS - 1))
        await asyncio.sleep(pause)
        pods = [self._pod_by_chip.pop(location) for location in locations]
        self._awaited_evictions = {pod: asyncio.Future() for pod in pods}
        evictions = list(self._awaited_evictions.values())
        started = time.perf_counter()
        await for_each(locations, lambda location: self._publish_report(location[0], [location[1]]))
        async with asyncio.timeout(120):
            seconds = max(await asyncio.gather(*evictions)) - started

        await asyncio.sleep(pause)
        await for_each(pods, lambda pod: self._api.send("DELETE", f"{_PODS}/{pod}?gracePeriodSeconds=0"))
        await for_each(self._faulted, self._publish_report)
        await for_each(self._faulted, lambda node: self._set_allocatable(node, CHIPS))
        await asyncio.sleep(pause)
        await for_each(locations, self._start_pod)
        self._faulted = set()
        return seconds

    async def _start_pod(self, location: tuple[int, int]) -> None:
        node, chip = location
        owner = self._owners[node % WORKLOADS]
        reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
        name = self._pod_by_chip[location] = f"{owner['metadata']['name']}-{next(self._serial)}"
        metadata = owner["spec"]["template"]["metadata"] | {
            "name": name,
            "annotations": {REAL_CHIPS: f"Ascend910-{chip}"},
            "ownerReferences": [reference | {key: owner["metadata"][key] for key in ("name", "uid")}],
        }
        spec = owner["spec"]["template"]["spec"] | {"nodeName": _node_name(node)}
        await self._api.send("POST", _PODS, {"metadata": metadata, "spec": spec})
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        await self._api.send("PATCH", f"{_PODS}/{name}/status", {"status": status})

    async def _set_allocatable(self, node: int, chips: int) -> None:
        status = {"allocatable": {CHIP: str(chips)}}
        await self._api.send("PATCH", f"/api/v1/nodes/{_node_name(node)}/status", {"status": status})

    async def _publish_report(self, node: int, unhealthy: Sequence[int] = ()) -> None:
        chips = [f"Ascend910-{chip}" for chip in unhealthy]
        fault = {"fault_type": "CardUnhealthy", "fault_handling": "SeparateNPU", "fault_code": "80E3A201"}
        records = json.dumps([fault | {"npu_name": chip} for chip in chips])
        devices = {CHIP: "", f"{CHIP}-Fault": records, f"{CHIP}-Unhealthy": ",".join(chips)}
        info = {"DeviceList": devices, "UpdateTime": int(time.time())}
        check = hashlib.sha256(json.dumps(info, separators=(",", ":")).encode()).hexdigest()
        name = REPORT_PREFIX + _node_name(node)
        data = {"DeviceInfoCfg": json.dumps({"DeviceInfo": info, "CheckCode": check})}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}
        await self._api.send("PATCH", f"{REPORTS}/{name}?fieldManager=device-plugin", body, APPLY)


def _node_name(node: int) -> str:
    return f"npu-{node:03}"


def _node(number: int) -> Json:
    capacity = {"cpu": "192", "memory": "1536Gi", "pods": "110", CHIP: str(CHIPS)}
    status = {
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    return {"metadata": {"name": _node_name(number)}, "status": status}


def _workload(number: int) -> Json:
    """Return a Deployment that is paused, so that its controller does not create or delete pods."""
    labels = {"app": f"model-{number:02}"}
    container = {"name": "main", "image": "example.com/model:1", "resources": {"limits": {CHIP: "1"}}}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"paused": True, "replicas": NODES * CHIPS // WORKLOADS, "selector": {"matchLabels": labels}}
    return {"metadata": {"name": labels["app"]}, "spec": spec | {"template": template}}
