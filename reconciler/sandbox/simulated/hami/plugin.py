"""Simulates HAMi's Ascend device plugin of one node."""

import time
from collections.abc import Mapping, Sequence

from reconciler.core.objects import Json, annotations_of
from reconciler.core.resources import NODES, PODS
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.clock import Clock
from reconciler.sandbox.simulated.cluster_cache import log_and_continue
from reconciler.sandbox.simulated.hami import annotations
from reconciler.sandbox.simulated.hami.models import PAIRED_WORD, model_of
from reconciler.sandbox.simulated.hardware import ChipUnit, FaultKind, FaultLocation, Hardware
from reconciler.sandbox.simulated.node_plugin import AllocationFailed, ChipOffer, NodePlugin

_FIELD_MANAGER = "ascend-device-plugin"  # the name of the real program's file
_NODE_LOCK = "hami.io/mutex.lock"


class SimulatedHamiPlugin(NodePlugin):
    """Reports a node's chips in annotations, and gives each pod the chips that its scheduler chose."""

    pod_label = "app.kubernetes.io/component", "hami-ascend-device-plugin"

    def __init__(self, client: Client, clock: Clock, hardware: Hardware) -> None:
        self._client = client
        self._clock = clock
        self._word = hardware.machine.chip_type
        self._delays = hardware.machine.delays
        self._is_registered = True
        self._report_at = 0.0
        self._allocated: set[str] = set()  # the UIDs of the pods that the plugin has finished with
        self._read_chips(hardware)

    @property
    def offer(self) -> ChipOffer | None:
        return ChipOffer(len(self.chips), frozenset(self._healthy)) if self._is_registered else None

    def start(self, hardware: Hardware) -> None:
        self._read_chips(hardware)
        self._report_at = time.monotonic() + self._delays.hami_first_report

    def disconnect(self) -> None:
        self._is_registered = False

    def allocate(self, hardware: Hardware, pod: Json, units: Sequence[ChipUnit]) -> set[int]:
        """Return the chips that the scheduler chose, even unhealthy ones. The kubelet's choice is ignored."""
        if annotations_of(pod).get(annotations.ASSIGNED_NODE) != hardware.node:
            raise AllocationFailed(f"get pending pod error: no binding pod found on node {hardware.node}")
        by_id = {annotations.chip_id(hardware.node, chip): chip for chip in self.chips}
        ids = {share.chip_id for container in annotations.shares_of(pod, self._word) for share in container}
        if unknown := ids - by_id.keys():
            raise AllocationFailed(f"build container allocate response: unknown uuid: {min(unknown)}")
        return {by_id[identifier] for identifier in ids}

    async def reconcile(
        self,
        node: Json,
        hardware: Hardware,
        pods: Sequence[Json],
        allocations: Mapping[str, Sequence[ChipUnit]],
        *,
        is_kubelet_up: bool,
    ) -> None:
        if is_kubelet_up and not self._is_registered:  # the plugin restarts itself when the kubelet does
            self.start(hardware)
            self._is_registered = True
        if self._clock.has_reached(self._report_at):
            await self._report(hardware)
        self._allocated &= allocations.keys()
        for pod in pods:
            if pod["metadata"]["uid"] in allocations:
                with log_and_continue(f"pod {pod['metadata']['name']}"):
                    await self._finish_allocation(node, pod)

    def _read_chips(self, hardware: Hardware) -> None:
        self.chips = set(hardware.chips)
        self._healthy = self.chips - _alarmed_chips(hardware)

    async def _report(self, hardware: Hardware) -> None:
        # The real plugin reads the chips only while one has an alarm, so the last to recover stays unhealthy.
        if _alarmed_chips(hardware):
            self._read_chips(hardware)
        entries = [self._entry(hardware, index, chip) for index, chip in enumerate(sorted(self.chips))]
        report = {
            annotations.REGISTER_PREFIX + self._word: helpers.compact_json(entries),
            annotations.HANDSHAKE_PREFIX + self._word: time.strftime("Reported_%Y.%m.%d %H:%M:%S"),
            annotations.SOFT_SLICING: "true" if hardware.machine.split else "false",
        }
        patch = {"metadata": {"name": hardware.node, "annotations": report}}
        await self._client.merge(NODES, patch, manager=_FIELD_MANAGER)
        self._report_at = time.monotonic() + self._delays.hami_report

    def _entry(self, hardware: Hardware, index: int, chip: int) -> Json:
        model = model_of(self._word)
        network = 1 if index > 3 and self._word != PAIRED_WORD else 0
        return annotations.without_zeros(
            {
                "id": annotations.chip_id(hardware.node, chip),
                "index": index,
                "count": model.slots,
                "devmem": model.memory,
                "devcore": 100 if hardware.machine.split else model.cores,
                "type": self._word,
                "health": chip in self._healthy,
                "custominfo": {"NetworkID": network} if self._word.startswith("Ascend910") else None,
            }
        )

    async def _finish_allocation(self, node: Json, pod: Json) -> None:
        """Empty the pod's work list, and release the lock that keeps other pods from being bound."""
        reference = helpers.object_reference(pod)
        if reference["uid"] not in self._allocated:
            work_list = ";" * len(annotations.shares_of(pod, self._word))
            done = {annotations.work_list_key(self._word): work_list, annotations.BIND_PHASE: "success"}
            patch = {"metadata": reference | {"annotations": done}}
            await self._client.merge(PODS, patch, manager=_FIELD_MANAGER)
            self._allocated.add(reference["uid"])
        if (
            annotations_of(node)
            .get(_NODE_LOCK, "")
            .endswith(f",{reference['namespace']},{reference['name']}")
        ):
            metadata = {key: node["metadata"][key] for key in ("name", "resourceVersion")}
            patch = {"metadata": metadata | {"annotations": {_NODE_LOCK: None}}}
            await self._client.merge(NODES, patch, manager=_FIELD_MANAGER)


def _alarmed_chips(hardware: Hardware) -> set[int]:
    """Return the chips whose driver reports anything at all. A minor warning counts like a dead chip."""
    return {chip for chip in hardware.chips if FaultLocation(FaultKind.CHIP, chip) in hardware.faults}


def has_reported(node: Json, location: FaultLocation) -> bool:
    """Return whether a node's report shows as much of a change at `location` as it ever will."""
    hardware = Hardware.of(node)
    assert hardware
    health = reported_health(node, hardware, location.chip)
    if location.chip not in hardware.chips:
        return health is None
    if alarmed := _alarmed_chips(hardware):
        return health is (location.chip not in alarmed)
    return health is not None


def reported_health(node: Json, hardware: Hardware, chip: int) -> bool | None:
    """Return whether a node's report shows a chip as healthy, or None if the report lacks the chip."""
    entries = annotations.registered_chips(node, hardware.machine.chip_type)
    identifier = annotations.chip_id(hardware.node, chip)
    return next(("health" in entry for entry in entries if entry["id"] == identifier), None)
