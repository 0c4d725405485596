"""One simulated node: a kubelet that runs no containers, and its Device Plugin."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

from reconciler.kube.client import Client
from reconciler.kube.resources import CONFIG_MAPS, NODES, PODS
from reconciler.sandbox import device_plugin
from reconciler.sandbox.hardware import Hardware
from reconciler.spec.objects import Json, dig, is_terminating


class Kubelet:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._chips: dict[str, list[int]] = {}  # by pod UID
        self._handled: set[str] = set()  # our own writes reach the watch late
        self._stopped: set[str] = set()
        self._allocatable: int | None = None
        self._devices: dict[str, str] = {}
        self._published_at = 0.0

    async def reconcile(self, hardware: Hardware, pods: Sequence[Json]) -> None:
        present = {pod["metadata"]["uid"] for pod in pods}
        self._handled &= present
        self._stopped &= present
        for pod in pods:
            if is_terminating(pod) and pod["metadata"]["uid"] not in self._stopped:
                await self._stop(pod)
        alive = {pod["metadata"]["uid"] for pod in pods if _is_alive(pod)}
        self._chips = {uid: chips for uid, chips in self._chips.items() if uid in alive}
        for pod in pods:
            if _is_alive(pod) and pod["metadata"]["uid"] not in self._handled:
                await self._admit(hardware, pod)
        if hardware.chips:
            await self._publish(hardware)

    @property
    def _busy(self) -> set[int]:
        return {chip for chips in self._chips.values() for chip in chips}

    async def _stop(self, pod: Json) -> None:
        metadata = pod["metadata"]
        await self._client.delete(
            PODS, metadata["namespace"], metadata["name"], metadata["uid"], at_once=True
        )
        self._stopped.add(metadata["uid"])

    async def _admit(self, hardware: Hardware, pod: Json) -> None:
        metadata = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
        self._chips.pop(metadata["uid"], None)
        limits = (
            dig(container, "resources", "limits", hardware.resource)
            for container in pod["spec"]["containers"]
        )
        wanted = sum(int(limit or 0) for limit in limits)
        free = sorted(set(range(hardware.chips)) - hardware.unhealthy(self._busy) - self._busy)
        if wanted > len(free):
            message = f"Allocate failed: requested {wanted} of {hardware.resource}, available {len(free)}"
            status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
        else:
            self._chips[metadata["uid"]] = free[:wanted]
            if wanted:
                annotations = device_plugin.pod_annotations(hardware, free[:wanted])
                await self._client.merge(PODS, {"metadata": metadata | {"annotations": annotations}})
            status = _running(pod)
        await self._client.merge(PODS, {"metadata": metadata, "status": status}, subresource="status")
        self._handled.add(metadata["uid"])

    async def _publish(self, hardware: Hardware) -> None:
        allocatable = hardware.chips - len(hardware.unhealthy(self._busy))
        if allocatable != self._allocatable:
            status = {"allocatable": {hardware.resource: str(allocatable)}}
            await self._client.merge(
                NODES, {"metadata": {"name": hardware.node}, "status": status}, subresource="status"
            )
            self._allocatable = allocatable
        devices, now = device_plugin.device_list(hardware, self._busy), time.time()
        if devices != self._devices or now - self._published_at >= device_plugin.REWRITE_AFTER:
            await self._client.apply(
                CONFIG_MAPS, device_plugin.config_map(hardware.node, devices, now), "device-plugin"
            )
            self._devices, self._published_at = devices, now


def _is_alive(pod: Json) -> bool:
    return not is_terminating(pod) and dig(pod, "status", "phase") not in ("Succeeded", "Failed")


def _running(pod: Json) -> Json:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def containers(field: str, state: Json) -> list[Json]:
        common = {"imageID": "", "ready": True, "restartCount": 0, "state": state}
        return [
            {"name": each["name"], "image": each["image"], **common} for each in pod["spec"].get(field, [])
        ]

    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [
            {"type": name, "status": "True", "lastTransitionTime": now}
            for name in ("PodScheduled", "Initialized", "ContainersReady", "Ready")
        ],
        "initContainerStatuses": containers(
            "initContainers", {"terminated": {"exitCode": 0, "reason": "Completed"}}
        ),
        "containerStatuses": containers("containers", {"running": {"startedAt": now}}),
    }
