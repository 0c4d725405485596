"""Whether pods find places.

That some packing exists is not enough: a scheduler that spreads small pods can leave no node for a large one.
So "yes" has to hold in whatever order the pods come and whichever nodes they are given, and "no" for the best
packing there is. All between is "maybe".
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import islice

from reconciler.scheduling.answer import Answer
from reconciler.scheduling.anti_affinity import HOSTNAME, conflict_keys
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.pod_requirements import Demand, PodRequirements


class Placement:
    def __init__(self, places: Iterable[NodeCapacity], demands: Sequence[Demand]) -> None:
        self._places = list(places)
        self._all, self._judged = Counter[PodRequirements](), Counter[PodRequirements]()
        for each in demands:
            self._all[each.need] += each.pods
            self._judged[each.need] += each.pods * each.judged
        self._all, self._judged = +self._all, +self._judged
        self._open = cache(self._open_to)
        self._reachable = cache(self._nodes_with_room)
        self.is_sure, self.is_overbooked, self.room = (
            cache(self._is_sure),
            cache(self._is_overbooked),
            cache(self._room),
        )

    def answer(self) -> Answer:
        """For all that are judged, together."""
        unsure = [need for need in self._judged if not self.is_sure(need)]
        return "no" if any(map(self.is_overbooked, unsure)) else "maybe" if unsure else "yes"

    def _room(self, need: PodRequirements) -> int:
        """The most such pods that could be placed, were there no others."""
        return sum(place.room(need, surely=False) for place in self._open(need).values())

    def _is_overbooked(self, need: PodRequirements) -> bool:
        """Whether its nodes are too few for it and for those that have no other nodes."""
        if not need.chips:
            return not need.pod.prioritised and self.room(need) < self._judged[need]
        if any(
            each.pod.prioritised and each.resource == need.resource for each in self._judged
        ):  # it may preempt
            emptied = (
                place.node.allocatable.get(need.resource, 0) // need.chips
                for place in self._places
                if not place.refusal(need)
            )
            return sum(emptied) < self._judged[need]
        places = self._open(need)
        rivals = [
            each
            for each in self._judged
            if each.resource == need.resource and self._open(each).keys() <= places.keys()
        ]
        return self.room(need) < self._judged[need] or any(
            sum(self._judged[each] * (each.chips // unit) for each in rivals)
            > sum(max(place.free[need.resource], 0) // unit for place in places.values())
            for unit in {1, need.chips}
        )

    def _is_sure(self, need: PodRequirements) -> bool:
        # Anti-affinity with the other pods that need nodes. It can keep the pod off a whole zone.
        conflicts = {other: conflict_keys(need.pod, other.pod) for other in self._all}
        if self._all[need] == 1:
            del conflicts[need]
        if need.doubts or any(keys - {HOSTNAME} for keys in conflicts.values()):
            return False
        # A pod spoils one node at most. On a large fleet this is the usual way out.
        roomy = (
            place
            for place in self._places
            if place.free[need.resource or "pods"] > 0
            and not place.refusal(need)
            and place.room(need, surely=True)
        )
        if len(list(islice(roomy, total := self._all.total()))) == total:
            return True
        if any(keys and self._reachable(other) for other, keys in conflicts.items() if other != need):
            return False
        scarce = {name: self._scarce(need, place) for name, place in self._open(need).items()}
        return self._has_places_to_spare(need, scarce) or self._has_chips_to_spare(need, scarce)

    def _has_places_to_spare(self, need: PodRequirements, scarce: Mapping[str, set[str]]) -> bool:
        """Counts the places for it, less the most that each other pod can take away."""
        rooms = {
            name: place.room(need, surely=True, resources=scarce[name])
            for name, place in self._open(need).items()
        }
        spare, resources = sum(rooms.values()), set[str]().union(*scarce.values())
        for other in (each for each in self._all if each != need):
            spoilt = [-(-other.pod.requests.get(name, 0) // need.pod.requests[name]) for name in resources]
            spoilt += (
                [need.grouping.spoilt_by(other.grouping)]
                if need.chips and other.resource == need.resource
                else []
            )
            spare -= min(
                self._all[other] * max(spoilt, default=0),
                sum(rooms.get(name, 0) for name in self._reachable(other)),
            )
        return spare >= self._all[need]

    def _has_chips_to_spare(self, need: PodRequirements, scarce: Mapping[str, set[str]]) -> bool:
        """Whether to leave no group with room for it would take more chips than all the others ask for."""
        if not need.chips or need.grouping.in_pairs or need.is_solitary:
            return False
        places = self._open(need)
        rivals = [
            each
            for each in self._all
            if need.resource in each.pod.requests and (each == need or self._reachable(each) & places.keys())
        ]
        sizes = {each: each.pod.requests[need.resource] for each in rivals}
        step = 1 if need.grouping.ring else math.gcd(*sizes.values())
        groups = (
            size
            for name, place in places.items()
            if not scarce[name]
            for size in place.groups(need, surely=True)
        )
        to_block = sum(-(-(size - need.chips + 1) // step) * step for size in groups if size >= need.chips)
        return to_block > max(sum(size * self._all[each] for each, size in sizes.items()) - need.chips, 0)

    def _scarce(self, need: PodRequirements, place: NodeCapacity) -> set[str]:
        """The other resources of a node that might run out before its chips do."""
        comers = {
            each: min(number, place.room(each, surely=False))
            for each, number in self._all.items()
            if place.name in self._open(each)
        }

        def most_taken(name: str) -> float:
            taken = {each: number * each.pod.requests.get(name, 0) for each, number in comers.items()}
            by_chips = [each for each in comers if each.chips and each.resource == need.resource]
            densest = max((each.pod.requests.get(name, 0) / each.chips for each in by_chips), default=0)
            together = min(
                sum(taken.pop(each) for each in by_chips), densest * (place.free[need.resource] - need.chips)
            )
            return sum(taken.values()) + max(together, 0)

        return {
            name
            for name, amount in need.pod.requests.items()
            if name != need.resource and place.free[name] - most_taken(name) < amount
        }

    def _nodes_with_room(self, need: PodRequirements) -> set[str]:
        """Return the nodes that such a pod could get. A pod with a priority may preempt others."""
        return {
            name
            for name, node in self._open(need).items()
            if need.pod.prioritised or node.room(need, surely=False)
        }

    def _open_to(self, need: PodRequirements) -> dict[str, NodeCapacity]:
        wanted = need.resource or "pods"
        return {
            place.name: place for place in self._places if place.free[wanted] > 0 and not place.refusal(need)
        }
