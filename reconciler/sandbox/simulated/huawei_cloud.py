"""Simulates the device plugin and the node checks of Huawei Cloud (CCE and ModelArts) on one node.

Their source is not public. The formats follow Huawei's support pages and other projects that read them, and
the timing is that of MindCluster's plugin.
"""

import time
from collections.abc import Mapping, Sequence

from reconciler.core.objects import Json, annotations_of, condition
from reconciler.core.resources import NODES, PODS
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.clock import Clock
from reconciler.sandbox.simulated.cluster_cache import log_and_continue
from reconciler.sandbox.simulated.conditions import detected_condition, set_conditions
from reconciler.sandbox.simulated.hardware import HARMLESS_LEVELS, ChipUnit, FaultKind, Hardware
from reconciler.sandbox.simulated.node_plugin import ChipOffer, NodePlugin

RESOURCE_PREFIX = "huawei.com/ascend-"
CONDITIONS_BY_KIND = {
    FaultKind.CHIP: "NT_NPU_DEVICE",
    FaultKind.NETWORK: "NT_NPU_NET",
    FaultKind.DROPPED: "NT_NPU_CARD_LOSE",
    FaultKind.MISSING: "NT_NPU_CARD_LOSE",
}

_NOT_REPORTED = 2**64 - 1
_CONSTANT_CONDITIONS = {
    **dict.fromkeys(("NT_NPU_DRIVER", "NT_NPU_OTHER"), "False"),
    "NT_NPU_ECC_COUNT": "Unknown",  # the check does not apply
    # These are True on a healthy node.
    **dict.fromkeys(("NT_NODE_YUM_MANAGER_LAUNCHER", "NT_NTP_SYNC", "NT_CABINET_DATA"), "True"),
}


class SimulatedHuaweiCloudPlugin(NodePlugin):
    """Publishes a node's status mask and conditions, and records each pod's chips in an annotation."""

    def __init__(self, client: Client, clock: Clock, hardware: Hardware) -> None:
        self._client = client
        self._clock = clock
        self._is_registered = True
        self.chips = self._healthy = set(hardware.chips)
        self._first_report_at = 0.0
        self._mask: int | None = None
        self._conditions: dict[str, str] = {}
        self._annotated: set[str] = set()  # pod UIDs

    @property
    def offer(self) -> ChipOffer | None:
        return ChipOffer(len(self.chips), frozenset(self._healthy)) if self._is_registered else None

    def start(self, hardware: Hardware) -> None:
        self.chips = set(hardware.chips)
        self._first_report_at = time.monotonic() + hardware.machine.delays.device_info

    def disconnect(self) -> None:
        self._is_registered = False

    async def reconcile(
        self,
        node: Json,
        hardware: Hardware,
        pods: Sequence[Json],
        allocations: Mapping[str, Sequence[ChipUnit]],
        *,
        is_kubelet_up: bool,
    ) -> None:
        self._is_registered = is_kubelet_up
        self._healthy = _healthy_chips(hardware)
        mask = _mask_of(self._healthy) if self._clock.has_reached(self._first_report_at) else _NOT_REPORTED
        if mask != self._mask:
            metadata = {"name": hardware.node, "annotations": {_mask_key(hardware): hex(mask)}}
            await self._client.merge(NODES, {"metadata": metadata})
            self._mask = mask
        # Only changes are written, so that a condition that the user has set stays.
        conditions = _conditions_of(hardware)
        if changes := sorted(conditions.items() - self._conditions.items()):
            await set_conditions(
                self._client, hardware.node, [detected_condition(*change) for change in changes]
            )
            self._conditions = conditions
        self._annotated &= allocations.keys()
        for pod in pods:
            uid = pod["metadata"]["uid"]
            if uid in allocations and uid not in self._annotated:
                with log_and_continue(f"pod {pod['metadata']['name']}"):
                    await self._annotate(hardware, pod, allocations[uid])
                    self._annotated.add(uid)

    async def _annotate(self, hardware: Hardware, pod: Json, units: Sequence[ChipUnit]) -> None:
        devices = [
            {"device_id": str(chip), "device_ip": f"198.51.100.{chip + 1}"} for chip, _ in sorted(units)
        ]
        configuration = {"pod_name": pod["metadata"]["name"], "server_id": hardware.node, "devices": devices}
        key = f"cce.kubectl.kubernetes.io/{hardware.machine.chip_type}-configuration"
        annotations = {"annotations": {key: helpers.compact_json(configuration)}}
        await self._client.merge(PODS, {"metadata": helpers.object_reference(pod) | annotations})


def has_reported(node: Json, kind: FaultKind) -> bool:
    """Return whether a node's mask, and the condition for faults of `kind`, show its injected faults."""
    hardware = Hardware.of(node)
    assert hardware
    name = CONDITIONS_BY_KIND[kind]
    has_mask = annotations_of(node).get(_mask_key(hardware)) == hex(_mask_of(_healthy_chips(hardware)))
    return has_mask and condition(node, name).get("status") == _conditions_of(hardware)[name]


def _healthy_chips(hardware: Hardware) -> set[int]:
    return set(hardware.chips) - _chips_with_fault(hardware, FaultKind.CHIP)


def _conditions_of(hardware: Hardware) -> dict[str, str]:
    failed = {name for kind, name in CONDITIONS_BY_KIND.items() if _chips_with_fault(hardware, kind)}
    return _CONSTANT_CONDITIONS | {name: str(name in failed) for name in CONDITIONS_BY_KIND.values()}


def _chips_with_fault(hardware: Hardware, kind: FaultKind) -> set[int]:
    faults = hardware.faults.items()
    return {
        place.chip for place, fault in faults if place.kind is kind and fault.level not in HARMLESS_LEVELS
    }


def _mask_key(hardware: Hardware) -> str:
    return f"{hardware.resource}-status"


def _mask_of(healthy: set[int]) -> int:
    """Return the status mask, in which only the bits of healthy chips are clear."""
    return _NOT_REPORTED - sum(1 << chip for chip in healthy)
