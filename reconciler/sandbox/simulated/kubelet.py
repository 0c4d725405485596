"""Simulates one node's kubelet. The simulation reports pods as started or stopped, but runs no containers."""

import time
from collections.abc import Sequence

from reconciler.core.objects import Json, annotations_of, condition, dig, is_terminating
from reconciler.core.resources import NODES, PODS
from reconciler.kube.client import Client
from reconciler.sandbox.settings import ChipSplit
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.device_plugin import SimulatedDevicePlugin, pod_annotations
from reconciler.sandbox.simulated.hardware import ANNOTATION_PREFIX, FaultKind, FaultLocation, Hardware

SHUTDOWN_ANNOTATION = ANNOTATION_PREFIX + "shutdown-seconds"  # how long a pod takes to terminate

_UNREACHABLE = "node.kubernetes.io/unreachable"

ChipUnit = tuple[int, int]  # a chip's number, and the number of a part of that chip


class SimulatedKubelet:
    """The simulated kubelet of one node, which also runs the node's simulated Device Plugin."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._plugin = SimulatedDevicePlugin(client)
        self._units: dict[str, list[ChipUnit]] = {}  # by pod UID
        self._admitted: set[str] = set()  # pod UIDs; the cache shows our own writes only after a delay
        self._stop_at: dict[str, float] = {}

    async def reconcile(self, node: Json, hardware: Hardware, pods: Sequence[Json]) -> None:
        lost = FaultLocation(FaultKind.LOST) in hardware.faults
        shown_as_lost = condition(node, "Ready").get("status") != "True"
        if lost != shown_as_lost:
            await self._set_lost(node, pods, lost)
        if lost:
            return
        present = {pod["metadata"]["uid"] for pod in pods}
        self._admitted &= present
        self._stop_at = {uid: at for uid, at in self._stop_at.items() if uid in present}
        for pod in filter(is_terminating, pods):
            await self._stop(pod)
        running = {pod["metadata"]["uid"] for pod in pods if not helpers.is_finished(pod)}
        self._units = {uid: units for uid, units in self._units.items() if uid in running}
        for pod in pods:
            if helpers.is_alive(pod) and pod["metadata"]["uid"] not in self._admitted:
                await self._admit(hardware, pod)
        if hardware.machine.chips:
            await self._plugin.publish(hardware, self._busy_chips)

    @property
    def _busy_chips(self) -> set[int]:
        return {chip for units in self._units.values() for chip, _ in units}

    async def _set_lost(self, node: Json, pods: Sequence[Json], lost: bool) -> None:
        """Mark the node and its pods as unreachable if `lost` is true, and as reachable otherwise.

        In a real cluster, the node lifecycle controller sets these statuses.
        """
        metadata = {key: node["metadata"][key] for key in ("name", "resourceVersion")}
        taints = [taint for taint in dig(node, "spec", "taints") or [] if taint["key"] != _UNREACHABLE]
        if lost:
            taints += [{"key": _UNREACHABLE, "effect": effect} for effect in ("NoSchedule", "NoExecute")]
        await self._client.merge(NODES, {"metadata": metadata, "spec": {"taints": taints}})
        ready = {
            "type": "Ready",
            "status": "Unknown" if lost else "True",
            "lastTransitionTime": helpers.timestamp(),
        }
        patch = {"metadata": {"name": metadata["name"]}, "status": {"conditions": [ready]}}
        await self._client.merge(NODES, patch, subresource="status")
        for pod in pods:
            if helpers.is_alive(pod) and pod["metadata"]["uid"] in self._admitted:
                await self._set_status(pod, {"conditions": _conditions(ready=not lost)})

    async def _stop(self, pod: Json) -> None:
        metadata = pod["metadata"]
        annotation = annotations_of(pod).get(SHUTDOWN_ANNOTATION, "")
        shutdown_seconds = int(annotation) if annotation.isdecimal() else 0
        seconds = min(shutdown_seconds, metadata.get("deletionGracePeriodSeconds", 0))
        if self._stop_at.setdefault(metadata["uid"], time.monotonic() + seconds) <= time.monotonic():
            if not helpers.is_finished(pod):
                await self._set_status(
                    pod,
                    {"phase": "Failed", "conditions": _disruption_conditions(pod) + _conditions(ready=False)},
                )
            await self._client.delete(
                PODS, metadata["namespace"], metadata["name"], metadata["uid"], at_once=True
            )
            self._stop_at[metadata["uid"]] = float("inf")
            self._units.pop(metadata["uid"], None)

    async def _admit(self, hardware: Hardware, pod: Json) -> None:
        uid = pod["metadata"]["uid"]
        number = helpers.npu_requests(pod).get(hardware.resource, 0)
        self._units.pop(uid, None)
        units = self._allocate(hardware, pod, number)
        if len(units) < number:
            message = f"Allocate failed: requested {number} of {hardware.resource}, available {len(units)}"
            status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
        else:
            self._units[uid] = units
            if units and (annotations := pod_annotations(hardware, units)):
                await self._client.merge(
                    PODS, {"metadata": helpers.object_reference(pod) | {"annotations": annotations}}
                )
            status = _running_status(pod)
        await self._set_status(pod, status)
        self._admitted.add(uid)

    def _allocate(self, hardware: Hardware, pod: Json, number: int) -> list[ChipUnit]:
        """Choose `number` free chips, or parts of chips, for the pod.

        If not enough are free, the result has fewer than `number` elements.
        """
        taken = {unit for units in self._units.values() for unit in units}
        healthy = sorted(set(hardware.chips) - self._plugin.unhealthy_chips(hardware, self._busy_chips))
        free = [
            [(chip, part) for part in range(hardware.units_per_chip) if (chip, part) not in taken]
            for chip in healthy
        ]
        if hardware.machine.split is ChipSplit.DYNAMIC:  # a vNPU is a part of one chip
            return next((parts[:number] for parts in free if len(parts) >= number), [])
        names = helpers.split_names(annotations_of(pod).get(hardware.resource, ""))
        chosen = [
            (chip, 0) for chip in hardware.chips if hardware.name(chip) in names and (chip, 0) not in taken
        ]
        # The Device Plugin uses the chips that Volcano chose, even unhealthy ones, unless they are in use.
        if len(chosen) == number and not hardware.machine.split:
            return chosen
        return [unit for parts in free for unit in parts][:number]

    async def _set_status(self, pod: Json, status: Json) -> None:
        await self._client.merge(
            PODS, {"metadata": helpers.object_reference(pod), "status": status}, subresource="status"
        )


def _disruption_conditions(pod: Json) -> list[Json]:
    disruption = condition(pod, "DisruptionTarget")
    return [disruption] if disruption else []


def _conditions(*, ready: bool) -> list[Json]:
    states = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
    return [
        {"type": name, "status": str(is_true), "lastTransitionTime": helpers.timestamp()}
        for name, is_true in states.items()
    ]


def _running_status(pod: Json) -> Json:
    now = helpers.timestamp()

    def containers(field: str, state: Json) -> list[Json]:
        common = {"imageID": "", "ready": True, "restartCount": 0, "state": state}
        return [
            {"name": container["name"], "image": container["image"], **common}
            for container in pod["spec"].get(field, [])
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
