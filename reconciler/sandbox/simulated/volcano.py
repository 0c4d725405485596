"""Volcano's scheduler with the Ascend plugin: it picks nodes and chips, gang by gang, and may reschedule."""

import copy
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reconciler.core.objects import Json, annotations_of, condition, dig, is_terminating, labels_of
from reconciler.core.pod_spec import requests_of
from reconciler.core.quantities import amounts
from reconciler.core.resources import PODS, QUEUES
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import clusterd, device_plugin, helpers
from reconciler.sandbox.simulated.cluster_cache import View, owner_uid, surviving
from reconciler.sandbox.simulated.hardware import INVENTORY
from reconciler.scheduling.predicates import (
    anti_affinity_terms,
    has_untolerated_taint,
    matches_node_affinity,
    matches_selector,
)


@dataclass
class _Node:
    body: Json
    unhealthy: set[str]
    barred: bool
    condemned: bool  # its pods are rescheduled too
    pods: list[Json]

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    def chips_for(self, pod: Json) -> dict[str, str] | None:
        """The annotations that give the pod its chips here; None if it does not fit."""
        spec, labels = pod["spec"], labels_of(self.body)
        free = Counter(amounts(dig(self.body, "status", "allocatable")))
        for other in self.pods:
            free.subtract(requests_of(other["spec"]))
        terms = anti_affinity_terms(spec.get("affinity") or {})
        if (
            self.barred
            or not _has_rule_for(pod, labels)
            or dig(self.body, "spec", "unschedulable")
            or has_untolerated_taint(dig(self.body, "spec", "taints") or (), spec.get("tolerations") or ())
            or not matches_node_affinity(
                self.name, labels, spec.get("nodeSelector") or {}, spec.get("affinity") or {}
            )
            or any(
                matches_selector(term.get("labelSelector"), labels_of(other))
                for term in terms
                for other in self.pods
            )
            or any(free[name] < amount for name, amount in requests_of(spec).items())
        ):
            return None
        inventory, chosen = json.loads(annotations_of(self.body).get(INVENTORY, "{}")), {}
        for resource, number in helpers.wanted(pod).items():
            chips = [chip for chip in inventory if resource == f"huawei.com/{chip.rpartition('-')[0]}"]
            if str(len(chips)) == dig(self.body, "status", "capacity", resource):  # whole chips
                taken = {
                    chip
                    for other in self.pods
                    for chip in helpers.split(annotations_of(other).get(resource, ""))
                }
                spare = [chip for chip in chips if chip not in taken and chip not in self.unhealthy]
                if len(spare) < number:
                    return None
                chosen[resource] = ",".join(sorted(spare[:number]))
        return chosen


class Volcano:
    def __init__(self, client: Client, *, rescheduler: bool) -> None:
        self._client = client
        self._rescheduler = rescheduler
        self._bound: dict[str, Json] = {}  # by UID, until the watch shows it
        self._evicted: dict[str, set[str]] = {}  # the pods of each gang whose rescheduling is under way

    async def reconcile(self, view: View) -> None:
        for (_, name), queue in list(view.queues.items.items()):
            if not dig(queue, "status", "state"):
                opened = {"metadata": {"name": name}, "status": {"state": "Open", "allocated": {}}}
                await self._client.merge(QUEUES, opened, subresource="status")
        pods = [pod for pod in view.pods.items.values() if not helpers.is_finished(pod)]
        unbound = {pod["metadata"]["uid"] for pod in pods if not pod["spec"].get("nodeName")}
        self._bound = {uid: pod for uid, pod in self._bound.items() if uid in unbound}
        pods = [self._bound.get(pod["metadata"]["uid"], pod) for pod in pods]
        gangs = defaultdict(list)
        for pod in sorted(
            pods, key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"])
        ):
            if pod["spec"].get("schedulerName") == "volcano":
                gangs[owner_uid(pod)].append(pod)
        if not (unbound or self._rescheduler):
            return
        nodes = _nodes(view, pods)
        for owner, gang in gangs.items():
            pod_group = view.pod_groups.items.get(
                (gang[0]["metadata"]["namespace"], annotations_of(gang[0]).get(helpers.POD_GROUP, "")), {}
            )
            with surviving(f"Volcano, {gang[0]['metadata']['name']}"):
                if self._rescheduler:
                    await self._reschedule(owner, gang, pod_group, nodes)
                await self._place([pod for pod in gang if not is_terminating(pod)], pod_group, nodes)

    async def _place(self, gang: Sequence[Json], pod_group: Json, nodes: Mapping[str, _Node]) -> None:
        pending, placed = [pod for pod in gang if not pod["spec"].get("nodeName")], []
        for pod in pending:
            for node in sorted(nodes.values(), key=lambda node: (len(node.pods), node.name)):
                if (chips := node.chips_for(pod)) is not None:
                    bound = copy.deepcopy(pod)
                    bound["spec"]["nodeName"], bound["metadata"]["annotations"] = (
                        node.name,
                        {**annotations_of(pod), **chips},
                    )
                    node.pods.append(bound)
                    placed.append((node, bound, chips))
                    break
        # A Deployment's replicas are one gang too, unless its pods say otherwise.
        asked = annotations_of(gang[0]).get("huawei.com/schedule_minAvailable") if gang else 0
        enough = len(gang) - len(pending) + len(placed) >= int(
            dig(pod_group, "spec", "minMember") or asked or len(gang)
        )
        for node, pod, chips in placed:
            if enough:
                await self._client.bind(helpers.identity(pod) | {"annotations": chips}, node.name)
                self._bound[pod["metadata"]["uid"]] = pod
            else:
                node.pods.remove(pod)

    async def _reschedule(
        self, owner: str, gang: Sequence[Json], pod_group: Json, nodes: Mapping[str, _Node]
    ) -> None:
        """It takes the whole gang, terminating pods' replacements too, and heeds no disruption budget."""
        present = {pod["metadata"]["uid"] for pod in gang}
        if self._evicted.get(owner, set()) & present:
            return
        self._evicted.pop(owner, None)

        def switch(read: Mapping[str, str] | None, key: str) -> set[str]:
            return {
                each[key]
                for each in (read or {}, *map(labels_of, gang), *map(annotations_of, gang))
                if key in each
            }

        mode = switch(labels_of(pod_group), "fault-scheduling")
        placed = [(pod, nodes.get(pod["spec"]["nodeName"])) for pod in gang if pod["spec"].get("nodeName")]
        faulted = [
            pod
            for pod, node in placed
            if node is None or node.condemned or helpers.chips_held(pod) & node.unhealthy
        ]
        if faulted and mode in ({"grace"}, {"force"}):
            alone = switch(None, "huawei.com/recover_policy_path") == {"pod"} or switch(
                labels_of(pod_group), "pod-rescheduling"
            ) == {"on"}
            victims = faulted if alone else gang
            self._evicted[owner] = {pod["metadata"]["uid"] for pod in victims}
            for pod in victims:
                await self._client.delete(PODS, *helpers.identity(pod).values(), at_once=mode == {"force"})


def _nodes(view: View, pods: Sequence[Json]) -> dict[str, _Node]:
    def aggregate(name: str) -> Json:
        entries = json.loads(view.data(clusterd.NAMESPACE, name).get(name) or "{}")
        return {key.split("-", 3)[3]: entry for key, entry in entries.items()}

    devices, statuses = aggregate(clusterd.DEVICES), (aggregate(clusterd.NODES), aggregate(clusterd.SWITCHES))
    nodes = {}
    for (_, name), body in view.nodes.items.items():
        own = view.data(device_plugin.NAMESPACE, device_plugin.NAME_PREFIX + name).get("DeviceInfoCfg", "{}")
        lists = (
            dig(devices.get(name) or json.loads(own).get("DeviceInfo"), "DeviceList") or {}
        )  # without ClusterD, the node's own
        unhealthy = {
            chip for key, text in lists.items() if key.endswith("-Unhealthy") for chip in helpers.split(text)
        }
        by_noded, by_switch = (dig(each, name, "NodeStatus") == "UnHealthy" for each in statuses)
        down = by_switch or condition(body, "Ready").get("status", "True") != "True"
        heeded = by_noded and labels_of(body).get("nodeDEnable") == "on"
        nodes[name] = _Node(body, unhealthy, down or by_noded, down or heeded, [])
    for pod in pods:
        if node := nodes.get(pod["spec"].get("nodeName", "")):
            node.pods.append(pod)
    return nodes


def _has_rule_for(pod: Json, node_labels: Mapping[str, str]) -> bool:
    """A 910's pod that selects no accelerator-type gets the first generation's rule, and only its nodes."""
    chosen = dig(pod, "spec", "nodeSelector", "accelerator-type") or annotations_of(pod).get(
        "huawei.com/schedule_policy"
    )
    return (
        bool(chosen)
        or "huawei.com/Ascend910" not in helpers.wanted(pod)
        or node_labels.get("accelerator-type", "module") == "module"
    )
