"""Simulates the Ascend Device Plugin (v7.3) of one node.

The Device Plugin publishes the health of the chips in the device-info ConfigMap, offers the healthy chips to
the kubelet, and records each pod's chips in annotations.
"""

import math
import time
from collections.abc import Mapping, Sequence
from random import Random

from reconciler.core.objects import Json, labels_of
from reconciler.core.resources import CONFIG_MAPS, NODES, PODS
from reconciler.core.well_known import NODE_JOB_LABEL
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import helpers, plugin_formats
from reconciler.sandbox.simulated.chip_health import ChipHealth
from reconciler.sandbox.simulated.clock import Clock
from reconciler.sandbox.simulated.cluster_cache import log_and_continue
from reconciler.sandbox.simulated.hardware import ChipUnit, Hardware
from reconciler.sandbox.simulated.node_plugin import ChipOffer, NodePlugin

_REWRITE_AFTER = 300
_OFFER_AGAIN_AFTER = 3600


class SimulatedDevicePlugin(NodePlugin):
    """MindCluster's simulated Device Plugin of one node."""

    pod_label = "name", "ascend-device-plugin-ds"

    def __init__(self, client: Client, clock: Clock, hardware: Hardware, random: Random) -> None:
        self._client = client
        self._clock = clock
        self._random = random
        self._delays = hardware.machine.delays
        self._health = ChipHealth(client, clock, hardware, random)
        self.chips = self._health.chips
        self._is_registered = True
        self._latest = self._sent = self._offer_without(set())
        self._sent_at = time.monotonic()
        self._all_healthy_until: float | None = 0  # None from a start until the plugin registers
        self._annotate_at: dict[str, float] = {}  # by pod UID
        self._ended_jobs: set[str] = set()  # the UIDs of their pods
        self._node_metadata: Json = {}
        self._published: plugin_formats.Report | None = None
        self._published_at = self._rewrite_at = 0.0

    @property
    def offer(self) -> ChipOffer | None:
        return self._sent if self._is_registered else None

    def start(self, hardware: Hardware) -> None:
        self._health.start(hardware)
        self.chips = self._health.chips
        self._is_registered = False
        self._all_healthy_until = None
        self._rewrite_soon()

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
        busy = {chip for units in allocations.values() for chip, _ in units}
        version = await self._health.update(hardware, busy, self._published)
        await self._describe_node(hardware)
        # The plugin asks the kubelet which chips are in use.
        report = self._health.report(hardware, busy, listed_as_busy=busy if is_kubelet_up else set())
        self._notice_ended_jobs(pods)
        await self._publish(hardware, report, version)
        self._send_offer(self._offer_without(report.unhealthy), is_kubelet_up=is_kubelet_up)
        if is_kubelet_up:
            await self._annotate_pods(hardware, pods, allocations)

    def _notice_ended_jobs(self, pods: Sequence[Json]) -> None:
        """Report again after a maintenance step or a burn-in test, where the real plugin takes 5 minutes."""
        ended = {
            pod["metadata"]["uid"]
            for pod in pods
            if NODE_JOB_LABEL in labels_of(pod)
            and helpers.is_finished(pod)
            and not pod["metadata"].get("finalizers")  # the Job controller has counted the pod
        }
        if ended - self._ended_jobs:
            self._rewrite_soon()
        self._ended_jobs = ended

    def _rewrite_soon(self) -> None:
        """Write the report as soon as it gets a new date. A date has whole seconds."""
        self._rewrite_at = math.floor(self._published_at) + 1

    def _offer_without(self, unhealthy: set[int]) -> ChipOffer:
        return ChipOffer(len(self.chips), frozenset(self.chips - unhealthy))

    def _send_offer(self, current: ChipOffer, *, is_kubelet_up: bool) -> None:
        """Send the list of chips to the kubelet if the list has changed, with the real plugin's two flaws.

        A change is lost if the kubelet is down, and the kubelet is given the old list when it returns. And
        the first list after the plugin starts has every chip as healthy.
        """
        if is_kubelet_up and self._all_healthy_until is None:
            self._all_healthy_until = time.monotonic() + self._delays.all_healthy
            self._latest = self._sent = self._offer_without(set())
        elif self._all_healthy_until is not None and self._clock.has_reached(self._all_healthy_until):
            is_due = current != self._latest or time.monotonic() - self._sent_at >= _OFFER_AGAIN_AFTER
            self._latest = current
            if is_due and self._is_registered:
                self._sent, self._sent_at = current, time.monotonic()
        self._is_registered = is_kubelet_up

    async def _describe_node(self, hardware: Hardware) -> None:
        metadata = plugin_formats.node_metadata(hardware, self.chips)
        if metadata != self._node_metadata:
            await self._client.merge(NODES, {"metadata": metadata})
            self._node_metadata = metadata

    async def _publish(self, hardware: Hardware, report: plugin_formats.Report, version: str | None) -> None:
        """Write device-info if its content has changed, or if it is due to get a new date."""
        is_due = time.time() >= self._rewrite_at
        if report != self._published or is_due:
            body = plugin_formats.device_info(hardware, report)
            if version:
                body["metadata"]["resourceVersion"] = version
            await self._client.apply(CONFIG_MAPS, body, "device-plugin")
            self._published, self._published_at = report, time.time()
            if is_due or self._rewrite_at > self._published_at + 1:  # unless a new date is still due
                self._rewrite_at = self._published_at + _REWRITE_AFTER

    async def _annotate_pods(
        self, hardware: Hardware, pods: Sequence[Json], allocations: Mapping[str, Sequence[ChipUnit]]
    ) -> None:
        """Record each pod's chips in its annotations, some time after the pod has started."""
        self._annotate_at = {uid: at for uid, at in self._annotate_at.items() if uid in allocations}
        for pod in pods:
            uid = pod["metadata"]["uid"]
            if uid not in allocations:
                continue
            if uid not in self._annotate_at:
                delay = self._random.uniform(0, self._delays.pod_annotations)
                self._annotate_at[uid] = time.monotonic() + delay
            if self._clock.has_reached(self._annotate_at[uid]):
                annotations = plugin_formats.pod_annotations(hardware, pod, allocations[uid])
                with log_and_continue(f"pod {pod['metadata']['name']}"):
                    patch = {"metadata": helpers.object_reference(pod) | {"annotations": annotations}}
                    await self._client.merge(PODS, patch)
                    self._annotate_at[uid] = math.inf
