"""Simulates HAMi's scheduler, which places the pods that have `schedulerName: hami-scheduler`."""

import copy
from collections.abc import Collection, Sequence

from reconciler.core.objects import Json, annotations_of
from reconciler.kube.client import Client
from reconciler.sandbox.settings import Delays
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.clock import Clock
from reconciler.sandbox.simulated.cluster_cache import ClusterCache, log_and_continue
from reconciler.sandbox.simulated.hami import annotations, sharing
from reconciler.sandbox.simulated.hami.annotations import ChipShare
from reconciler.sandbox.simulated.hami.models import PAIRED_WORD
from reconciler.sandbox.simulated.hami.registry import ChipRegistry
from reconciler.sandbox.simulated.scheduling import PodBinder, fits_node, oldest_first

NAME = "hami-scheduler"


class SimulatedHamiScheduler:
    """Gives pods the chips that the plugins last reported as healthy. `words` names the models of chip."""

    def __init__(self, client: Client, clock: Clock, words: Collection[str], delays: Delays) -> None:
        self._words = words
        self._binder = PodBinder(client)
        self._registry = ChipRegistry(client, clock, words, delays)

    async def reconcile(self, cache: ClusterCache) -> None:
        nodes = list(cache.nodes.items.values())
        await self._registry.update(nodes)
        pods = self._binder.unfinished_pods(cache)
        for pod in oldest_first(pod for pod in pods if _is_waiting(pod)):
            with log_and_continue(f"HAMi's scheduler cannot schedule {pod['metadata']['name']}"):
                if bound := await self._place(pod, nodes, pods):
                    pods.append(bound)

    async def _place(self, pod: Json, nodes: Sequence[Json], pods: Sequence[Json]) -> Json | None:
        """Bind a pod to the fullest node that has room, and return the bound pod."""
        on_node: dict[str, list[Json]] = {node["metadata"]["name"]: [] for node in nodes}
        for other in pods:
            on_node.get(other["spec"].get("nodeName"), []).append(other)
        # The kube-scheduler beside HAMi leaves all of these to HAMi, so `allocatable` plays no part.
        ignored = [resource for word in self._words for resource in sharing.resources_of(word)]
        for node in sorted(nodes, key=lambda node: self._rank(node, on_node[node["metadata"]["name"]])):
            name = node["metadata"]["name"]
            if fits_node(pod, node, on_node[name], ignored):
                assignment = self._choose_chips(node, pod, on_node[name])
                if assignment is not None:
                    return await self._binder.bind(pod, name, assignment)
        return None

    def _rank(self, node: Json, pods: Sequence[Json]) -> tuple[int, str]:
        usages = (used for word in self._words for used in sharing.usage_of(pods, word).values())
        return -sum(used["memory"] for used in usages), node["metadata"]["name"]

    def _choose_chips(self, node: Json, pod: Json, others: Sequence[Json]) -> dict[str, str] | None:
        """Return the annotations that assign a node's chips to a pod, or None if the pod does not fit."""
        name = node["metadata"]["name"]
        assignment: dict[str, str] = {}
        for word in self._words:
            if not any(
                sharing.request_of(container, word).chips for container in helpers.all_containers(pod)
            ):
                continue
            chips = [chip for chip in self._registry.chips.get((name, word), []) if _may_use(pod, word, chip)]
            shares = _spread(pod, word, chips, sharing.usage_of(others, word))
            if shares is None or not sharing.can_slice_for(node, pod):
                return None
            is_soft = annotations.is_soft_sliced(pod)
            assignment |= annotations.assignment(
                name, word, shares, names_templates=not is_soft, names_sizes=True
            )
        return assignment


def _is_waiting(pod: Json) -> bool:
    spec = pod["spec"]
    return spec.get("schedulerName") == NAME and not spec.get("nodeName") and not spec.get("schedulingGates")


def _may_use(pod: Json, word: str, chip: Json) -> bool:
    wanted, refused = (
        helpers.split_names(annotations_of(pod).get(f"hami.io/{verb}-{word}-uuid", ""))
        for verb in ("use", "no-use")
    )
    return chip.get("health") is True and chip["id"] not in refused and (not wanted or chip["id"] in wanted)


def _spread(
    pod: Json, word: str, chips: Sequence[Json], usage: sharing.Usage
) -> list[list[ChipShare]] | None:
    """Give each container the emptiest chips. Return None if a container does not fit."""
    init_containers = len(pod["spec"].get("initContainers") or ())
    assigned = []
    for position, container in enumerate(helpers.all_containers(pod)):
        emptiest_first = sorted(chips, key=lambda chip: usage[chip["id"]]["memory"])
        request = sharing.request_of(container, word)
        if word == PAIRED_WORD and request.chips > 1:
            emptiest_first = _whole_cards(sharing.with_room(request, emptiest_first, usage))
        # What an init container takes is free again for the next container.
        shares = sharing.take(
            request,
            emptiest_first,
            copy.deepcopy(usage) if position < init_containers else usage,
        )
        if shares is None:
            return None
        assigned.append(shares)
    return assigned


def _whole_cards(chips: Sequence[Json]) -> list[Json]:
    """Return, card by card, those of `chips` whose card has both of its chips among them."""
    by_index = {chip.get("index", 0): chip for chip in chips}
    return [by_index[index] for index in sorted(by_index) if index ^ 1 in by_index]
