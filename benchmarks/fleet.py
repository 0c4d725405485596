"""A thousand nodes with a pod on every chip. The benchmark plays their kubelets, plugins and controllers."""

import asyncio
import hashlib
import itertools
import json
import time
from collections.abc import Sequence

from benchmarks.bare import APPLY, CHIP, REAL_CHIPS, REPORT_PREFIX, REPORTS, Api, Json, each

NODES, CHIPS, WORKLOADS = 1000, 8, 100

_PODS = "/api/v1/namespaces/fleet/pods"
_OURS = "npu-reconciler.dev/v1alpha1"
_REWRITE_EVERY = 300  # as an idle Device Plugin does
DECLARATIONS: list[Json] = [
    {
        "apiVersion": _OURS,
        "kind": "NodePool",
        "metadata": {"name": "a2"},
        "spec": {"product": "atlas-800i-a2", "nodes": [f"npu-[000-{NODES - 1}]"]},
    },
    {
        "apiVersion": _OURS,
        "kind": "FaultPolicy",
        "metadata": {"name": "fleet"},
        "spec": {"namespaces": ["fleet"], "mode": "grace", "maxMoves": 200},
    },
]


class Fleet:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._owners: list[Json] = []
        self._holders: dict[tuple[int, int], str] = {}
        self._leaving: dict[str, asyncio.Future[float]] = {}
        self._faulted: set[int] = set()
        self._serial = itertools.count()
        # No chip fails twice, since a replacement that faults too is made to wait.
        self._spots = ((node, chip) for chip in itertools.cycle(range(CHIPS)) for node in range(NODES))

    async def build(self) -> None:
        await self._api.send("POST", "/api/v1/namespaces", {"metadata": {"name": "fleet"}})
        for number in range(WORKLOADS):
            self._owners.append(
                await self._api.send("POST", "/apis/apps/v1/namespaces/fleet/deployments", _workload(number))
            )
        await each(range(NODES), lambda node: self._api.send("POST", "/api/v1/nodes", _node(node)))
        await each(itertools.product(range(NODES), range(CHIPS)), self._start_pod)
        await each(range(NODES), self._report)

    async def run(self) -> None:
        async def rewrite_reports() -> None:
            for node in itertools.cycle(range(NODES)):
                await asyncio.sleep(_REWRITE_EVERY / NODES)
                if node not in self._faulted:
                    await self._report(node)

        async def see_evictions() -> None:
            async for _, pod in self._api.watch(_PODS, await self._api.version(_PODS)):
                if "deletionTimestamp" in pod["metadata"]:
                    leaving = self._leaving.pop(pod["metadata"]["name"], None)
                    if leaving:
                        leaving.set_result(time.perf_counter())
                    elif pod["metadata"]["name"] in self._holders.values():
                        raise RuntimeError(f"{pod['metadata']['name']} was evicted from a healthy chip")

        await asyncio.gather(rewrite_reports(), see_evictions())

    async def fail(self, nodes: int, rest: float = 0.2) -> float:
        """Seconds from sending the reports until all their pods are seen to terminate. It then mends all."""
        spots = list(itertools.islice(self._spots, nodes))
        self._faulted = {node for node, _ in spots}
        await each(spots, lambda spot: self._offer(spot[0], CHIPS - 1))
        await asyncio.sleep(rest)
        pods = [self._holders.pop(spot) for spot in spots]
        self._leaving = {pod: asyncio.Future() for pod in pods}
        evictions, started = list(self._leaving.values()), time.perf_counter()
        await each(spots, lambda spot: self._report(spot[0], [spot[1]]))
        async with asyncio.timeout(120):
            taken = max(await asyncio.gather(*evictions)) - started

        await asyncio.sleep(rest)
        await each(pods, lambda pod: self._api.send("DELETE", f"{_PODS}/{pod}?gracePeriodSeconds=0"))
        await each(self._faulted, self._report)
        await each(self._faulted, lambda node: self._offer(node, CHIPS))
        await asyncio.sleep(rest)
        await each(spots, self._start_pod)
        self._faulted = set()
        return taken

    async def _start_pod(self, spot: tuple[int, int]) -> None:
        node, chip = spot
        owner = self._owners[node % WORKLOADS]
        reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
        name = self._holders[spot] = f"{owner['metadata']['name']}-{next(self._serial)}"
        metadata = owner["spec"]["template"]["metadata"] | {
            "name": name,
            "annotations": {REAL_CHIPS: f"Ascend910-{chip}"},
            "ownerReferences": [reference | {key: owner["metadata"][key] for key in ("name", "uid")}],
        }
        spec = owner["spec"]["template"]["spec"] | {"nodeName": _name(node)}
        await self._api.send("POST", _PODS, {"metadata": metadata, "spec": spec})
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        await self._api.send("PATCH", f"{_PODS}/{name}/status", {"status": status})

    async def _offer(self, node: int, chips: int) -> None:
        status = {"allocatable": {CHIP: str(chips)}}
        await self._api.send("PATCH", f"/api/v1/nodes/{_name(node)}/status", {"status": status})

    async def _report(self, node: int, unhealthy: Sequence[int] = ()) -> None:
        chips = [f"Ascend910-{chip}" for chip in unhealthy]
        fault = {"fault_type": "CardUnhealthy", "fault_handling": "SeparateNPU", "fault_code": "80E3A201"}
        records = json.dumps([fault | {"npu_name": chip} for chip in chips])
        devices = {CHIP: "", f"{CHIP}-Fault": records, f"{CHIP}-Unhealthy": ",".join(chips)}
        info = {"DeviceList": devices, "UpdateTime": int(time.time())}
        check = hashlib.sha256(json.dumps(info, separators=(",", ":")).encode()).hexdigest()
        name, data = (
            REPORT_PREFIX + _name(node),
            {"DeviceInfoCfg": json.dumps({"DeviceInfo": info, "CheckCode": check})},
        )
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}
        await self._api.send("PATCH", f"{REPORTS}/{name}?fieldManager=device-plugin", body, APPLY)


def _name(node: int) -> str:
    return f"npu-{node:03}"


def _node(number: int) -> Json:
    room = {"cpu": "192", "memory": "1536Gi", "pods": "110", CHIP: str(CHIPS)}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"metadata": {"name": _name(number)}, "status": status}


def _workload(number: int) -> Json:
    """Paused, so that the controller leaves its pods to us."""
    labels = {"app": f"model-{number:02}"}
    container = {"name": "main", "image": "example.com/model:1", "resources": {"limits": {CHIP: "1"}}}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"paused": True, "replicas": NODES * CHIPS // WORKLOADS, "selector": {"matchLabels": labels}}
    return {"metadata": {"name": labels["app"]}, "spec": spec | {"template": template}}
