"""One simulated node: a kubelet that runs no containers, with its Device Plugin."""

import time
from collections.abc import Sequence

from reconciler.core.objects import Json, annotations_of, condition, dig, is_terminating
from reconciler.core.resources import NODES, PODS
from reconciler.kube.client import Client
from reconciler.sandbox.settings import Split
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.device_plugin import DevicePlugin, pod_annotations
from reconciler.sandbox.simulated.hardware import PREFIX, Hardware, Kind, Spot

SHUTDOWN = PREFIX + "shutdown-seconds"  # on a pod: how long it takes to end

_UNREACHABLE = "node.kubernetes.io/unreachable"

Unit = tuple[int, int]  # a chip, and a part of it


class Kubelet:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._plugin = DevicePlugin(client)
        self._units: dict[str, list[Unit]] = {}  # by pod UID
        self._handled: set[str] = set()  # our own writes reach the watch late
        self._stop_at: dict[str, float] = {}

    async def reconcile(self, node: Json, hardware: Hardware, pods: Sequence[Json]) -> None:
        lost = Spot(Kind.LOST) in hardware.faults
        if lost == (condition(node, "Ready").get("status") == "True"):
            await self._set_lost(node, pods, lost)
        if lost:
            return
        present = {pod["metadata"]["uid"] for pod in pods}
        self._handled &= present
        self._stop_at = {uid: at for uid, at in self._stop_at.items() if uid in present}
        for pod in filter(is_terminating, pods):
            await self._stop(pod)
        running = {pod["metadata"]["uid"] for pod in pods if not helpers.is_finished(pod)}
        self._units = {uid: units for uid, units in self._units.items() if uid in running}
        for pod in pods:
            if helpers.is_alive(pod) and pod["metadata"]["uid"] not in self._handled:
                await self._admit(hardware, pod)
        if hardware.machine.chips:
            await self._plugin.publish(hardware, self._busy)

    @property
    def _busy(self) -> set[int]:
        return {chip for units in self._units.values() for chip, _ in units}

    async def _set_lost(self, node: Json, pods: Sequence[Json], lost: bool) -> None:
        """What the node lifecycle controller does once a kubelet falls silent, and when it is back."""
        metadata = {key: node["metadata"][key] for key in ("name", "resourceVersion")}
        taints = [taint for taint in dig(node, "spec", "taints") or [] if taint["key"] != _UNREACHABLE]
        taints += [{"key": _UNREACHABLE, "effect": effect} for effect in ("NoSchedule", "NoExecute") if lost]
        await self._client.merge(NODES, {"metadata": metadata, "spec": {"taints": taints}})
        ready = {
            "type": "Ready",
            "status": "Unknown" if lost else "True",
            "lastTransitionTime": helpers.timestamp(),
        }
        patch = {"metadata": {"name": metadata["name"]}, "status": {"conditions": [ready]}}
        await self._client.merge(NODES, patch, subresource="status")
        for pod in pods:
            if helpers.is_alive(pod) and pod["metadata"]["uid"] in self._handled:
                await self._set_status(pod, {"conditions": _conditions(ready=not lost)})

    async def _stop(self, pod: Json) -> None:
        metadata, takes = pod["metadata"], annotations_of(pod).get(SHUTDOWN, "")
        seconds = min(int(takes) if takes.isdecimal() else 0, metadata.get("deletionGracePeriodSeconds", 0))
        if self._stop_at.setdefault(metadata["uid"], time.monotonic() + seconds) <= time.monotonic():
            if not helpers.is_finished(pod):
                await self._set_status(
                    pod, {"phase": "Failed", "conditions": _kept(pod) + _conditions(ready=False)}
                )
            await self._client.delete(
                PODS, metadata["namespace"], metadata["name"], metadata["uid"], at_once=True
            )
            self._stop_at[metadata["uid"]] = float("inf")
            self._units.pop(metadata["uid"], None)

    async def _admit(self, hardware: Hardware, pod: Json) -> None:
        uid, number = pod["metadata"]["uid"], helpers.wanted(pod).get(hardware.resource, 0)
        self._units.pop(uid, None)
        units = self._allocate(hardware, pod, number)
        if len(units) < number:
            message = f"Allocate failed: requested {number} of {hardware.resource}, available {len(units)}"
            status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
        else:
            self._units[uid] = units
            if units and (annotations := pod_annotations(hardware, units)):
                await self._client.merge(
                    PODS, {"metadata": helpers.identity(pod) | {"annotations": annotations}}
                )
            status = _running(pod)
        await self._set_status(pod, status)
        self._handled.add(uid)

    def _allocate(self, hardware: Hardware, pod: Json, number: int) -> list[Unit]:
        taken = {unit for units in self._units.values() for unit in units}
        sound = sorted(set(hardware.chips) - self._plugin.unhealthy(hardware, self._busy))
        free = [
            [(chip, part) for part in range(hardware.units) if (chip, part) not in taken] for chip in sound
        ]
        if hardware.machine.split is Split.DYNAMIC:  # a vNPU is cut from one chip
            return next((parts[:number] for parts in free if len(parts) >= number), [])
        names = helpers.split(annotations_of(pod).get(hardware.resource, ""))
        chosen = [
            (chip, 0) for chip in hardware.chips if hardware.name(chip) in names and (chip, 0) not in taken
        ]
        # The plugin obeys Volcano, even onto a bad chip, unless another scheduler's pod got there first.
        if len(chosen) == number and not hardware.machine.split:
            return chosen
        return [unit for parts in free for unit in parts][:number]

    async def _set_status(self, pod: Json, status: Json) -> None:
        await self._client.merge(
            PODS, {"metadata": helpers.identity(pod), "status": status}, subresource="status"
        )


def _kept(pod: Json) -> list[Json]:
    return [each for each in [condition(pod, "DisruptionTarget")] if each]


def _conditions(*, ready: bool) -> list[Json]:
    states = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
    return [
        {"type": name, "status": str(holds), "lastTransitionTime": helpers.timestamp()}
        for name, holds in states.items()
    ]


def _running(pod: Json) -> Json:
    now = helpers.timestamp()

    def containers(field: str, state: Json) -> list[Json]:
        common = {"imageID": "", "ready": True, "restartCount": 0, "state": state}
        return [
            {"name": each["name"], "image": each["image"], **common} for each in pod["spec"].get(field, [])
        ]

    return {
        "phase": "Running",
        "startTime": now,
        "conditions": _conditions(ready=True),
        "initContainerStatuses": containers(
            "initContainers", {"terminated": {"exitCode": 0, "reason": "Completed"}}
        ),
        "containerStatuses": containers("containers", {"running": {"startedAt": now}}),
    }
