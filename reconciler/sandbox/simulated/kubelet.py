"""Simulates one node's kubelet, which admits pods, gives them chips, and reports pod and node status."""

import time
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from reconciler.core.objects import Json, annotations_of, dig, is_terminating, labels_of
from reconciler.core.pod_spec import requests_of
from reconciler.core.quantities import amounts
from reconciler.core.resources import NODES, PODS
from reconciler.kube.client import Client
from reconciler.sandbox.settings import ChipSplit
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.clock import Clock, Ticker
from reconciler.sandbox.simulated.cluster_cache import log_and_continue
from reconciler.sandbox.simulated.containers import ContainerState, SimulatedContainers
from reconciler.sandbox.simulated.hardware import (
    ChipUnit,
    FaultKind,
    FaultLocation,
    Hardware,
    InjectedFault,
    fault_patch,
    reboot_patch,
)
from reconciler.sandbox.simulated.node_plugin import AllocationFailed, ChipOffer, NodePlugin
from reconciler.sandbox.simulated.pod_behaviour import PodBehaviour
from reconciler.scheduling.predicates import matches_node_affinity


@dataclass
class _AdmittedPod:
    containers: SimulatedContainers
    units: list[ChipUnit]  # the kubelet's choice
    chips: set[int]  # those that the plugin gave to the containers
    requests: dict[str, int]
    # The cache shows our own writes only after a delay, so this is what the status was last set to.
    reported: ContainerState | None = None


@dataclass
class _RejectedPod:
    reason: str
    message: str
    report_at: float


class SimulatedKubelet:
    """The simulated kubelet of one node.

    The argument `offer` is the Device Plugin's list of chips, or None if no plugin is registered.
    """

    def __init__(
        self, client: Client, clock: Clock, hardware: Hardware, plugin: NodePlugin, random: Random
    ) -> None:
        self._client = client
        self._clock = clock
        self._plugin = plugin
        self._random = random
        self._delays = hardware.machine.delays
        # Each of these is keyed by the pod's UID.
        self._admitted: dict[str, _AdmittedPod] = {}
        self._rejected: dict[str, _RejectedPod] = {}
        self._ended: set[str] = set()
        self._deleted: set[str] = set()
        self._known_chips = hardware.machine.chips
        self._posted: tuple[int, int] | None = (self._known_chips, self._known_chips)
        period = self._delays.node_status
        self._status_updates = Ticker(clock, period, random.uniform(0, period))

    @property
    def allocations(self) -> dict[str, list[ChipUnit]]:
        """The chips, or parts of chips, of each pod that has some, by the pod's UID."""
        return {uid: pod.units for uid, pod in self._admitted.items() if pod.units}

    def start(self) -> None:
        """Start again. The kubelet posts the node's status at once, before any plugin has registered."""
        self._known_chips = 0
        self._posted = None
        self._status_updates = Ticker(self._clock, self._delays.node_status, self._delays.node_status)

    def lose_power(self, pods: Sequence[Json]) -> None:
        """End all containers. A pod with chips has to be admitted again when the kubelet starts."""
        self._admitted = {uid: pod for uid, pod in self._admitted.items() if not pod.units}
        for pod in pods:
            if admitted := self._admitted.get(pod["metadata"]["uid"]):
                admitted.containers.lose_power(pod)

    def set_stopped(self, pod: Json, *, stopped: bool) -> None:
        """Keep the containers of an admitted pod from running, or let them run again."""
        if admitted := self._admitted.get(pod["metadata"]["uid"]):
            admitted.containers.set_stopped(pod, stopped=stopped)

    def restarts_of(self, pod: Json) -> int | None:
        """Return how often a pod's containers have restarted, or None if they do not run."""
        admitted = self._admitted.get(pod["metadata"]["uid"])
        return admitted.containers.state.restarts if admitted and admitted.containers.is_running else None

    def report_pods_again(self) -> None:
        """Write the status of each pod at the next sync, because a controller has overwritten it."""
        for pod in self._admitted.values():
            pod.reported = None

    async def sync_pods(
        self, node: Json, hardware: Hardware, pods: Sequence[Json], offer: ChipOffer | None
    ) -> None:
        """Admit the new pods, report the changes of the running pods, and delete those that have stopped."""
        present = {pod["metadata"]["uid"] for pod in pods}
        self._deleted &= present
        self._ended &= present
        self._ended |= {pod["metadata"]["uid"] for pod in pods if helpers.is_finished(pod)}
        active = present - self._ended
        self._admitted = {uid: pod for uid, pod in self._admitted.items() if uid in active}
        self._rejected = {uid: pod for uid, pod in self._rejected.items() if uid in active}
        # Admitted pods come first, because they may free chips for the new ones.
        for pod in sorted(pods, key=lambda pod: pod["metadata"]["uid"] not in self._admitted):
            with log_and_continue(f"pod {pod['metadata']['name']}"):
                await self._sync_pod(node, hardware, pod, offer)

    async def update_node_status(self, hardware: Hardware, offer: ChipOffer | None) -> None:
        """Post the numbers of chips, if they have changed and the periodic status update is due."""
        if offer:
            self._known_chips = offer.capacity
        counts = (self._known_chips, len(offer.healthy) if offer else 0)
        if self._posted is None or self._status_updates.is_due(has_work=counts != self._posted):
            status = {
                field: {hardware.resource: str(chips * hardware.units_per_chip)}
                for field, chips in zip(("capacity", "allocatable"), counts, strict=True)
            }
            patch = {"metadata": {"name": hardware.node}, "status": status}
            await self._client.merge(NODES, patch, subresource="status")
            self._posted = counts

    async def _sync_pod(self, node: Json, hardware: Hardware, pod: Json, offer: ChipOffer | None) -> None:
        uid = pod["metadata"]["uid"]
        if uid not in self._admitted and uid not in self._rejected and uid not in self._ended:
            if is_terminating(pod):
                await self._end(pod, {"phase": "Failed"})
            else:
                self._admit(node, hardware, pod, offer)
        if admitted := self._admitted.get(uid):
            await self._report_containers(hardware, pod, admitted)
        elif (rejected := self._rejected.get(uid)) and self._clock.has_reached(rejected.report_at):
            status = {"phase": "Failed", "reason": rejected.reason, "message": rejected.message}
            removed = dict.fromkeys(("conditions", "containerStatuses", "initContainerStatuses"))
            await self._end(pod, status | removed)
        if is_terminating(pod) and uid in self._ended and uid not in self._deleted:
            await self._client.delete(PODS, *helpers.object_reference(pod).values(), at_once=True)
            self._deleted.add(uid)

    async def _report_containers(self, hardware: Hardware, pod: Json, admitted: _AdmittedPod) -> None:
        containers = admitted.containers
        containers.advance(pod, has_defective_chip=bool(admitted.chips & hardware.defective_chips))
        if containers.completed_work:
            await self._change_node(hardware, containers.completed_work)
            containers.completed_work = None
        if containers.state.stage == "exited":
            await self._end(pod, containers.pod_status(pod))
        elif containers.state != admitted.reported:
            await self._set_status(pod, containers.pod_status(pod))
            admitted.reported = containers.state

    async def _change_node(self, hardware: Hardware, work: PodBehaviour) -> None:
        """Do to the node what a pod's program has done."""
        if work.lost_chip is not None:
            location = FaultLocation(FaultKind.MISSING, work.lost_chip)
            fault = InjectedFault("0", "missing", int(time.time() * 1000))
            await self._client.merge(NODES, fault_patch(hardware.node, {location: fault}))
        if work.reboots:
            await self._client.merge(NODES, reboot_patch(hardware.node, str(uuid.uuid4())))

    async def _end(self, pod: Json, status: Json) -> None:
        """Give the pod its final status, and free its chips."""
        await self._set_status(pod, status)
        uid = pod["metadata"]["uid"]
        self._ended.add(uid)
        self._admitted.pop(uid, None)
        self._rejected.pop(uid, None)

    def _admit(self, node: Json, hardware: Hardware, pod: Json, offer: ChipOffer | None) -> None:
        uid = pod["metadata"]["uid"]
        requests = requests_of(pod["spec"])
        try:
            units = self._claim(hardware, pod, requests.get(hardware.resource, 0), offer)
            chips = self._plugin.allocate(hardware, pod, units) if units else set()
            rejection = self._why_unfit(node, pod)
        except AllocationFailed as cause:
            rejection = "UnexpectedAdmissionError", f"Allocate failed due to {cause}, which is unexpected"
        if rejection:
            reason, message = rejection
            report_at = time.monotonic() + self._delays.pod_rejection
            self._rejected[uid] = _RejectedPod(reason, f"Pod was rejected: {message}", report_at)
        else:
            containers = SimulatedContainers(self._clock, hardware.machine)
            self._admitted[uid] = _AdmittedPod(containers, units, chips, requests)

    def _claim(self, hardware: Hardware, pod: Json, number: int, offer: ChipOffer | None) -> list[ChipUnit]:
        """Return `number` chips, or parts of chips, for the pod, or raise `AllocationFailed`."""
        units = self._allocate(hardware, pod, number, offer) if number and offer else []
        if len(units) == number:
            return units
        if offer and offer.healthy:
            raise AllocationFailed(
                f"requested number of devices unavailable for {hardware.resource}. "
                f"Requested: {number}, Available: {len(units)}"
            )
        raise AllocationFailed(
            f"no healthy devices present; cannot allocate unhealthy devices {hardware.resource}"
        )

    def _why_unfit(self, node: Json, pod: Json) -> tuple[str, str] | None:
        """Return the reason and the message for a pod that sets `nodeName` to a node that it does not fit."""
        spec = pod["spec"]
        allocatable, requests = amounts(dig(node, "status", "allocatable")), requests_of(spec)
        used = sum((Counter(other.requests) for other in self._admitted.values()), Counter[str]())
        for resource in ("cpu", "memory"):
            if resource in allocatable and used[resource] + requests.get(resource, 0) > allocatable[resource]:
                return f"OutOf{resource}", f"Node didn't have enough resource: {resource}"
        selector, affinity = spec.get("nodeSelector") or {}, spec.get("affinity") or {}
        if not matches_node_affinity(node["metadata"]["name"], labels_of(node), selector, affinity):
            return "NodeAffinity", "Predicate NodeAffinity failed"
        return None

    def _allocate(self, hardware: Hardware, pod: Json, number: int, offer: ChipOffer) -> list[ChipUnit]:
        """Choose `number` free chips, or parts of chips, for the pod, in no order.

        If not enough are free, the result has fewer than `number` elements.
        """
        taken = {unit for units in self.allocations.values() for unit in units}
        names = helpers.split_names(annotations_of(pod).get(hardware.resource, ""))
        chosen = [
            (chip, 0) for chip in hardware.chips if hardware.name(chip) in names and (chip, 0) not in taken
        ]
        # The Device Plugin uses the chips that Volcano chose, even unhealthy ones, unless they are in use.
        if len(chosen) == number and not hardware.machine.split:
            return chosen
        free = [
            [(chip, part) for part in range(hardware.units_per_chip) if (chip, part) not in taken]
            for chip in sorted(offer.healthy)
        ]
        self._random.shuffle(free)
        if hardware.machine.split is ChipSplit.DYNAMIC:  # a vNPU is a part of one chip
            return next((parts[:number] for parts in free if len(parts) >= number), [])
        return [unit for parts in free for unit in parts][:number]

    async def _set_status(self, pod: Json, status: Json) -> None:
        await self._client.merge(
            PODS, {"metadata": helpers.object_reference(pod), "status": status}, subresource="status"
        )
