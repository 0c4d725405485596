"""Simulates one node: its power, its connection, and the restarts of its kubelet and Device Plugin."""

import time
from collections.abc import Sequence
from random import Random

from reconciler.core.objects import Json, annotations_of, condition, dig
from reconciler.core.resources import NODES, PODS
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.clock import Clock
from reconciler.sandbox.simulated.conditions import confirm_conditions, new_condition, set_conditions
from reconciler.sandbox.simulated.containers import pod_conditions
from reconciler.sandbox.simulated.daemon_pods import DaemonPods
from reconciler.sandbox.simulated.device_plugin import SimulatedDevicePlugin
from reconciler.sandbox.simulated.hami.plugin import SimulatedHamiPlugin
from reconciler.sandbox.simulated.hardware import DOWN_ANNOTATION, Hardware, Program
from reconciler.sandbox.simulated.huawei_cloud import SimulatedHuaweiCloudPlugin
from reconciler.sandbox.simulated.kubelet import SimulatedKubelet
from reconciler.sandbox.simulated.node_plugin import NodePlugin

_UNREACHABLE = "node.kubernetes.io/unreachable"


class SimulatedNode:
    """Runs a node's simulated kubelet and Device Plugin, unless they are stopped or the node is down."""

    def __init__(self, client: Client, clock: Clock, hardware: Hardware) -> None:
        self._client = client
        self._clock = clock
        self._delays = hardware.machine.delays
        self._plugin = _plugin_of(client, clock, hardware)
        self._kubelet = SimulatedKubelet(
            client, clock, hardware, self._plugin, _random(hardware, Program.KUBELET)
        )
        self._down: frozenset[Program] = frozenset()
        self._plugin_pods = DaemonPods(Program.PLUGIN, self._plugin.pod_label)
        self._boot_id = self._posted_boot_id = hardware.boot_id
        self._booted_at = 0.0
        self._confirmed_at = time.monotonic()
        self._silent_since: float | None = None

    async def reconcile(self, node: Json, hardware: Hardware, pods: Sequence[Json]) -> None:
        self._stop_and_start(hardware, pods)
        is_kubelet_up = Program.KUBELET not in self._down
        await self._update_readiness(node, pods, is_silent=hardware.is_lost or not is_kubelet_up)
        if not hardware.is_lost:
            await self._run_programs(node, hardware, pods, is_kubelet_up=is_kubelet_up)
        await self._acknowledge(node, is_kubelet_up=is_kubelet_up)
        if not hardware.is_lost and time.monotonic() - self._confirmed_at >= self._delays.condition_heartbeat:
            await confirm_conditions(self._client, node)
            self._confirmed_at = time.monotonic()

    def _stop_and_start(self, hardware: Hardware, pods: Sequence[Json]) -> None:
        if hardware.boot_id != self._boot_id:
            self._boot_id = hardware.boot_id
            self._booted_at = time.monotonic() + self._delays.reboot
            self._kubelet.lose_power(pods)
            self._down = frozenset(Program)
        down = hardware.stopped if self._clock.has_reached(self._booted_at) else frozenset(Program)
        started = self._down - down
        self._down = down
        if Program.KUBELET in started:
            self._kubelet.start()
        if Program.KUBELET in down | started:
            self._plugin.disconnect()
        for pod in self._plugin_pods.select(pods):
            self._kubelet.set_stopped(pod, stopped=Program.PLUGIN in down)
        has_new_process = self._plugin_pods.follow(pods, self._kubelet.restarts_of)
        if not self._is_plugin_up:
            self._plugin.disconnect()
        elif Program.PLUGIN in started or has_new_process or self._plugin.has_other_chips_than(hardware):
            self._plugin.start(hardware)

    @property
    def _is_plugin_up(self) -> bool:
        return Program.PLUGIN not in self._down and self._plugin_pods.is_running

    async def _run_programs(
        self, node: Json, hardware: Hardware, pods: Sequence[Json], *, is_kubelet_up: bool
    ) -> None:
        # A kubelet that has just started admits its pods and posts its status before the plugin registers.
        offer = self._plugin.offer
        if is_kubelet_up:
            await self._kubelet.sync_pods(node, hardware, pods, offer)
        if not hardware.machine.chips:
            return
        if self._is_plugin_up:
            await self._plugin.reconcile(
                node, hardware, pods, self._kubelet.allocations, is_kubelet_up=is_kubelet_up
            )
        if is_kubelet_up:
            await self._kubelet.update_node_status(hardware, self._plugin.offer if offer else None)

    async def _update_readiness(self, node: Json, pods: Sequence[Json], *, is_silent: bool) -> None:
        """Mark the node as unreachable when its kubelet has been silent for long, and as Ready otherwise.

        In a real cluster, the node lifecycle controller does this.
        """
        is_ready = condition(node, "Ready").get("status") == "True"
        if not is_silent:
            self._silent_since = None
            if not is_ready:
                await self._set_reachable(node, reachable=True)
                self._kubelet.report_pods_again()
            return
        self._silent_since = self._silent_since or time.monotonic()
        if is_ready and self._clock.has_reached(self._silent_since + self._delays.node_lost):
            await self._set_reachable(node, reachable=False)
            for pod in pods:
                if helpers.is_alive(pod) and condition(pod, "Ready"):
                    status = {"conditions": pod_conditions(pod, ready=False)}
                    patch = {"metadata": helpers.object_reference(pod), "status": status}
                    await self._client.merge(PODS, patch, subresource="status")

    async def _set_reachable(self, node: Json, *, reachable: bool) -> None:
        metadata = {key: node["metadata"][key] for key in ("name", "resourceVersion")}
        taints = [taint for taint in dig(node, "spec", "taints") or [] if taint["key"] != _UNREACHABLE]
        if not reachable:
            taints += [{"key": _UNREACHABLE, "effect": effect} for effect in ("NoSchedule", "NoExecute")]
        await self._client.merge(NODES, {"metadata": metadata, "spec": {"taints": taints}})
        ready = new_condition("Ready", "True" if reachable else "Unknown")
        await set_conditions(self._client, metadata["name"], [ready])

    async def _acknowledge(self, node: Json, *, is_kubelet_up: bool) -> None:
        """Write to the Node that it has booted, and which programs are down. The commands wait for that."""
        metadata = {"name": node["metadata"]["name"]}
        if is_kubelet_up and self._posted_boot_id != self._boot_id:
            ready = new_condition("Ready", "True")
            await set_conditions(self._client, metadata["name"], [ready], nodeInfo={"bootID": self._boot_id})
            self._posted_boot_id = self._boot_id
        await self._plugin_pods.annotate(self._client, node)
        down = ",".join(sorted(self._down)) or None
        if annotations_of(node).get(DOWN_ANNOTATION) != down:
            await self._client.merge(NODES, {"metadata": metadata | {"annotations": {DOWN_ANNOTATION: down}}})


def _random(hardware: Hardware, program: Program) -> Random:
    seed = hardware.machine.seed
    return Random(None if seed is None else f"{seed} {hardware.node} {program}")


def _plugin_of(client: Client, clock: Clock, hardware: Hardware) -> NodePlugin:
    match hardware.machine.stack:
        case "MindCluster":
            return SimulatedDevicePlugin(client, clock, hardware, _random(hardware, Program.PLUGIN))
        case "HAMi":
            return SimulatedHamiPlugin(client, clock, hardware)
        case "HuaweiCloud":
            return SimulatedHuaweiCloudPlugin(client, clock, hardware)
