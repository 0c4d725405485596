"""Simulates Volcano's scheduler with the Ascend plugin.

The scheduler assigns nodes and chips to gangs, which are groups of pods that must start together. The
scheduler can also reschedule a gang after a fault. Pods that ask for the chips of HAMi or Huawei Cloud are
placed as upstream Volcano places them.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from reconciler.core.objects import Json, annotations_of, condition, dig, is_terminating, labels_of
from reconciler.core.quantities import amounts
from reconciler.core.resources import PODS, QUEUES
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import clusterd, helpers, huawei_cloud, plugin_formats
from reconciler.sandbox.simulated.cluster_cache import (
    VOLCANO_CONFIG,
    ClusterCache,
    log_and_continue,
    owner_uid,
)
from reconciler.sandbox.simulated.hami import annotations as hami_annotations
from reconciler.sandbox.simulated.hami import deviceshare, sharing
from reconciler.sandbox.simulated.hardware import CHIPS_ANNOTATION
from reconciler.sandbox.simulated.scheduling import PodBinder, as_bound, fits_node, oldest_first
from reconciler.scheduling.predicates import has_untolerated_taint

_DECISIVE_TAINT_WEIGHT = 20  # with it, a taint was seen to outweigh the Ascend plugin's packing score


@dataclass
class _SchedulerNode:
    """The simulated scheduler's view of one node."""

    body: Json
    unhealthy: set[str]
    unschedulable: bool
    evicts_pods: bool  # the node is so unhealthy that its pods are rescheduled
    pods: list[Json]

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    def free_chips_for(self, pod: Json) -> int:
        """Return how much is free of the NPU resources that a pod requests."""
        allocatable = amounts(dig(self.body, "status", "allocatable"))
        return sum(
            allocatable.get(name, 0) - sum(helpers.npu_requests(other).get(name, 0) for other in self.pods)
            for name in helpers.npu_requests(pod)
        )

    def discourages(self, pod: Json) -> bool:
        """Return whether the node has a PreferNoSchedule taint that a pod does not tolerate."""
        taints = dig(self.body, "spec", "taints") or ()
        tolerations = [
            toleration | {"effect": ""}
            for toleration in pod["spec"].get("tolerations") or ()
            if toleration.get("effect") in (None, "", "PreferNoSchedule")
        ]
        as_required = [
            taint | {"effect": "NoSchedule"} for taint in taints if taint["effect"] == "PreferNoSchedule"
        ]
        return has_untolerated_taint(as_required, tolerations)

    def chips_for(self, pod: Json) -> dict[str, str] | None:
        """Return the annotations that assign this node's chips to a pod, or None if the pod does not fit."""
        words = hami_annotations.words_of(self.body)
        # A node offers no resource for memory or cores, which only say how much of a chip a pod gets.
        ignored = [resource for word in words for resource in sharing.resources_of(word)[1:]]
        if (
            self.unschedulable
            or not _matches_topology(pod, labels_of(self.body))
            or not fits_node(pod, self.body, self.pods, ignored)
        ):
            return None
        for word in words:
            if f"huawei.com/{word}" in helpers.npu_requests(pod):
                return deviceshare.choose_chips(self.body, word, pod, self.pods)
        all_chips = json.loads(annotations_of(self.body).get(CHIPS_ANNOTATION, "{}"))
        chosen = {}
        for resource, number in helpers.npu_requests(pod).items():
            chips = [chip for chip in all_chips if resource == f"huawei.com/{chip.rpartition('-')[0]}"]
            if str(len(chips)) == dig(self.body, "status", "capacity", resource):  # whole chips
                taken = {
                    chip
                    for other in self.pods
                    for chip in helpers.split_names(annotations_of(other).get(resource, ""))
                }
                spare = [chip for chip in chips if chip not in taken and chip not in self.unhealthy]
                if len(spare) < number:
                    return None
                chosen[resource] = ",".join(sorted(spare[:number]))
        return chosen


class SimulatedVolcano:
    """Schedules the pods that have `schedulerName: volcano`.

    If `rescheduler` is true, the scheduler also deletes the pods of a job that runs on a faulty chip or node.
    """

    def __init__(self, client: Client, *, rescheduler: bool) -> None:
        self._client = client
        self._rescheduler = rescheduler
        self._taint_weight = 0
        self._binder = PodBinder(client)
        self._evicted: dict[str, set[str]] = {}  # UIDs of evicted pods, by gang, until they are deleted

    async def reconcile(self, cache: ClusterCache) -> None:
        for (_, name), queue in list(cache.queues.items.items()):
            if not dig(queue, "status", "state"):
                opened = {"metadata": {"name": name}, "status": {"state": "Open", "allocated": {}}}
                await self._client.merge(QUEUES, opened, subresource="status")
        pods = self._binder.unfinished_pods(cache)
        if not self._rescheduler and all(pod["spec"].get("nodeName") for pod in pods):
            return
        gangs = defaultdict(list)
        for pod in oldest_first(pods):
            has_left_group = is_terminating(pod) and helpers.POD_GROUP not in annotations_of(pod)
            if pod["spec"].get("schedulerName") == "volcano" and not has_left_group:
                gangs[pod["metadata"]["namespace"], _pod_group_name(pod)].append(pod)
        nodes = _scheduler_nodes(cache, pods)
        self._taint_weight = _taint_weight(cache)
        hami_resources = {
            f"huawei.com/{word}" for node in nodes.values() for word in hami_annotations.words_of(node.body)
        }
        for key, gang in gangs.items():
            pod_group = cache.pod_groups.items.get(key, {})
            with log_and_continue(f"Volcano cannot schedule {gang[0]['metadata']['name']}"):
                await self._add_to_pod_group(gang)
                if not _is_for_ascend_plugin(gang, hami_resources):
                    min_members = annotations_of(gang[0]).get("scheduling.volcano.sh/group-min-member", 1)
                    await self._place(gang, pod_group, nodes, min_members)
                    continue
                if self._rescheduler:
                    await self._reschedule("/".join(key), gang, pod_group, nodes)
                # The Ascend plugin schedules no pod of a PodGroup while any of its pods is terminating.
                if not any(map(is_terminating, gang)):
                    # A Deployment's replicas are one gang too, unless an annotation sets a smaller minimum.
                    min_members = annotations_of(gang[0]).get("huawei.com/schedule_minAvailable") or len(gang)
                    await self._place(gang, pod_group, nodes, min_members)

    async def _add_to_pod_group(self, gang: Sequence[Json]) -> None:
        """Name a PodGroup in each new pod that has none, as Volcano's controller does."""
        for pod in gang:
            if not (pod["spec"].get("nodeName") or helpers.POD_GROUP in annotations_of(pod)):
                annotations = {"annotations": {helpers.POD_GROUP: _pod_group_name(pod)}}
                await self._client.merge(PODS, {"metadata": helpers.object_reference(pod) | annotations})

    async def _place(
        self,
        gang: Sequence[Json],
        pod_group: Json,
        nodes: Mapping[str, _SchedulerNode],
        min_members: int | str,
    ) -> None:
        """Bind the pending pods of a gang (pods that must start together) to nodes.

        No pod is bound unless enough pods fit to reach the gang's minimum size. That is `min_members`,
        unless the PodGroup has one.
        """
        pending = [pod for pod in gang if not pod["spec"].get("nodeName")]
        placed = []
        for pod in pending:
            if choice := self._choose_node(pod, nodes):
                node, chips = choice
                bound = as_bound(pod, node.name, chips)
                node.pods.append(bound)
                placed.append((node, bound, chips))
        enough = len(gang) - len(pending) + len(placed) >= int(
            dig(pod_group, "spec", "minMember") or min_members
        )
        for node, pod, chips in placed:
            if enough:
                await self._binder.bind(pod, node.name, chips)
            else:
                node.pods.remove(pod)

    def _choose_node(
        self, pod: Json, nodes: Mapping[str, _SchedulerNode]
    ) -> tuple[_SchedulerNode, dict[str, str]] | None:
        """Return the node for a pod, and the annotations that assign its chips, or None if it fits nowhere.

        With the vendor's configuration, a fuller node wins in spite of its PreferNoSchedule taint.
        """
        ordered = sorted(nodes.values(), key=lambda node: (len(node.pods), node.name))
        fitting = ((node, chips) for node in ordered if (chips := node.chips_for(pod)) is not None)
        if not any(node.discourages(pod) for node in ordered):
            return next(fitting, None)

        def rank(node: _SchedulerNode) -> tuple[int, int]:
            if self._taint_weight >= _DECISIVE_TAINT_WEIGHT:
                return node.discourages(pod), node.free_chips_for(pod)
            return node.free_chips_for(pod), node.discourages(pod)

        return min(fitting, key=lambda choice: rank(choice[0]), default=None)

    async def _reschedule(
        self, name: str, gang: Sequence[Json], pod_group: Json, nodes: Mapping[str, _SchedulerNode]
    ) -> None:
        """Delete the pods of a gang (pods that must start together) if any pod is on a faulty chip or node.

        Pods are deleted only if the gang's `fault-scheduling` label is `grace` or `force`. By default all
        pods of the gang are deleted, including new pods that replace terminating pods. PodDisruptionBudgets
        are ignored.
        """
        present = {pod["metadata"]["uid"] for pod in gang}
        if self._evicted.get(name, set()) & present:
            return
        self._evicted.pop(name, None)

        def values_of(group_labels: Mapping[str, str], key: str) -> set[str]:
            sources = (group_labels, *map(labels_of, gang), *map(annotations_of, gang))
            return {source[key] for source in sources if key in source}

        mode = values_of(labels_of(pod_group), "fault-scheduling")
        placed = [(pod, nodes.get(pod["spec"]["nodeName"])) for pod in gang if pod["spec"].get("nodeName")]
        faulted = [
            pod
            for pod, node in placed
            if node is None or node.evicts_pods or helpers.chips_of_pod(pod) & node.unhealthy
        ]
        if faulted and mode in ({"grace"}, {"force"}):
            recover_policy = values_of({}, "huawei.com/recover_policy_path")
            pod_rescheduling = values_of(labels_of(pod_group), "pod-rescheduling")
            victims = faulted if recover_policy == {"pod"} or pod_rescheduling == {"on"} else gang
            self._evicted[name] = {pod["metadata"]["uid"] for pod in victims}
            for pod in victims:
                await self._client.delete(
                    PODS, *helpers.object_reference(pod).values(), at_once=mode == {"force"}
                )


def _is_for_ascend_plugin(gang: Sequence[Json], hami_resources: Collection[str]) -> bool:
    """Return False for a gang that asks for the chips of HAMi or Huawei Cloud."""
    requested = (name for pod in gang for name in helpers.npu_requests(pod))
    return not any(
        name in hami_resources or name.startswith(huawei_cloud.RESOURCE_PREFIX) for name in requested
    )


def _pod_group_name(pod: Json) -> str:
    return annotations_of(pod).get(helpers.POD_GROUP) or f"podgroup-{owner_uid(pod)}"


def _taint_weight(cache: ClusterCache) -> int:
    """Return the weight that the scheduler's configuration gives to taints, or 0 if it sets none."""
    text = cache.config_map_data(*VOLCANO_CONFIG).get("volcano-scheduler.conf", "")
    match = re.search(r"""^[^#\n]*tainttoleration\.weight["']?:\s*(\d+)""", text, re.MULTILINE)
    return int(match[1]) if match else 0


def _scheduler_nodes(cache: ClusterCache, pods: Sequence[Json]) -> dict[str, _SchedulerNode]:
    def aggregate(name: str) -> Json:
        entries = json.loads(cache.config_map_data(clusterd.NAMESPACE, name).get(name) or "{}")
        return {key.split("-", 3)[3]: entry for key, entry in entries.items()}

    devices = aggregate(clusterd.DEVICES)
    statuses = (aggregate(clusterd.NODES), aggregate(clusterd.SWITCHES))
    nodes = {}
    for (_, name), body in cache.nodes.items.items():
        own = cache.config_map_data(plugin_formats.NAMESPACE, plugin_formats.NAME_PREFIX + name).get(
            "DeviceInfoCfg", "{}"
        )
        # Without ClusterD, use the node's own report.
        lists = dig(devices.get(name) or json.loads(own).get("DeviceInfo"), "DeviceList") or {}
        unhealthy = {
            chip
            for key, text in lists.items()
            if key.endswith("-Unhealthy")
            for chip in helpers.split_names(text)
        }
        by_noded, by_switch = (dig(report, name, "NodeStatus") == "UnHealthy" for report in statuses)
        down = by_switch or condition(body, "Ready").get("status", "True") != "True"
        evicts_for_noded = by_noded and labels_of(body).get("nodeDEnable") == "on"
        nodes[name] = _SchedulerNode(body, unhealthy, down or by_noded, down or evicts_for_noded, [])
    for pod in pods:
        if node := nodes.get(pod["spec"].get("nodeName", "")):
            node.pods.append(pod)
    return nodes


def _matches_topology(pod: Json, node_labels: Mapping[str, str]) -> bool:
    """Return whether the node has the chip topology that Volcano assumes for the pod.

    If a pod requests Ascend910 chips and does not select an `accelerator-type`, Volcano assumes the type
    `module`. The pod then fits only on nodes of the type `module`.
    """
    chosen = dig(pod, "spec", "nodeSelector", "accelerator-type") or annotations_of(pod).get(
        "huawei.com/schedule_policy"
    )
    return (
        bool(chosen)
        or "huawei.com/Ascend910" not in helpers.npu_requests(pod)
        or node_labels.get("accelerator-type", "module") == "module"
    )
