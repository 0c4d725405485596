"""Whether every replica that would be moved off a failed chip or node would find another place."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from reconciler.ascend.chips import chip_id
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.results import Headroom, Loss
from reconciler.cluster.pods import Pod
from reconciler.core.objects import Key
from reconciler.remediation.evictability import Evictable, decide_owner
from reconciler.scheduling.answer import Answer, worst
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.workloads.live import Workload
from reconciler.workloads.registry import is_node_bound


def headroom(tenancy: ProjectedCluster, *, fits: bool) -> Headroom | None:
    """None if nothing is reschedulable. What is not known to fit as it is, is not known to survive."""
    losses = _Losses(tenancy)
    if not losses.matter:
        return None
    alike: dict[tuple[bool, bool, tuple[Key, ...]], list[tuple[str, str]]] = defaultdict(list)
    for place in tenancy.places.values():
        for chip in (*sorted(place.usable, key=chip_id), ""):
            answer, stranded = losses.of(place, chip)
            if stranded:
                alike[answer != "no", not chip, stranded].append((place.name, chip))
    found = [
        Loss(places, not doubtful, stranded) for (doubtful, _, stranded), places in sorted(alike.items())
    ]

    def answer_for(nodes: bool) -> Answer:
        return worst(
            [
                *("no" if each.certain else "maybe" for each in found if each.of_nodes == nodes),
                "yes" if fits else "maybe",
            ]
        )

    return Headroom(answer_for(False), answer_for(True), found)


class _Losses:
    def __init__(self, tenancy: ProjectedCluster) -> None:
        self._tenancy = tenancy
        # Pods that do not exist yet have no live workload to ask.
        bodies = (each.manifest.body for each in tenancy.workloads if each.manifest and each.samples)
        declared = [
            Workload.of(body | {"metadata": body["metadata"] | {"uid": str(Key.of(body))}}) for body in bodies
        ]
        self._cluster = replace(
            tenancy.cluster, workloads={**tenancy.cluster.workloads, **{each.uid: each for each in declared}}
        )
        self._key = {pod.uid: key for key, pods in tenancy.pods.items() for pod in pods}
        self._placed = {pod.uid: pod for place in tenancy.places.values() for pod in place.pods}
        self._mandate = cache(self._mandate_of)
        self._need = cache(lambda uid: tenancy.need_of(self._placed[uid], self._key[uid]))
        samples = {each.key: each.samples[0][0] for each in tenancy.workloads if each.samples}
        self._waiting: dict[tuple[PodRequirements, bool], list[Demand]] = defaultdict(list)
        for each in tenancy.demands:
            pod = samples.get(each.key, each.need.pod)
            moved = (
                bool(each.need.chips)
                and not each.need.pod.node
                and isinstance(decide_owner(self._cluster, pod), Evictable)
            )
            self._waiting[each.need, moved].append(each)
        self._merged = [
            Demand(need, sum(each.pods for each in alike), alike[0].key, moved)
            for (need, moved), alike in self._waiting.items()
        ]
        self._keys_of = cache(
            lambda needs: tuple(
                dict.fromkeys(
                    each.key
                    for (need, moved), alike in self._waiting.items()
                    if moved and need in needs
                    for each in alike
                )
            )
        )
        self._known: dict[Hashable, tuple[Answer, frozenset[PodRequirements]]] = {}

    @property
    def matter(self) -> bool:
        return any(each.judged for each in self._merged) or any(self._mandate(uid) for uid in self._placed)

    def of(self, place: NodeCapacity, chip: str) -> tuple[Answer, tuple[Key, ...]]:
        """Whether all would be placed, and the workloads that might not."""
        hit = [
            pod for pod in place.pods if not chip or chip in pod.chips or (pod.uses_npus and not pod.chips)
        ]
        leaving = {each.uid: each for pod in hit for each in self._with_its_group(pod, bool(chip))}
        moved = [Demand(self._need(uid), 1, self._key[uid], bool(self._mandate(uid))) for uid in leaving]
        # Where a pod that is still to come will land is not known, and so it may be here.
        demands = [
            *moved,
            *(each._replace(judged=each.judged and not place.refusal(each.need)) for each in self._merged),
        ]
        if not any(each.judged for each in demands):
            return "yes", ()
        names = {place.name, *(pod.node for pod in leaving.values())}
        touched = {
            name: self._tenancy.places[name].without(leaving, chip * (name == place.name)) for name in names
        }
        likeness = self._likeness(place, chip, touched, demands)
        if likeness not in self._known:
            places = [
                each
                for name, each in {**self._tenancy.places, **touched}.items()
                if chip or name != place.name
            ]
            packing = Placement(places, demands)
            self._known[likeness] = (
                packing.answer(),
                frozenset(each.need for each in demands if each.judged and not packing.is_sure(each.need)),
            )
        answer, unsure = self._known[likeness]
        own = sorted({each.key for each in moved if each.judged and each.need in unsure})
        return answer, tuple(dict.fromkeys((*own, *self._keys_of(unsure)))) if own else self._keys_of(unsure)

    def _with_its_group(self, pod: Pod, only_if_moved: bool) -> Iterator[Pod]:
        """Off a lost node, Kubernetes replaces in the end even a pod that we would not move."""
        mandate, key = self._mandate(pod.uid), self._key[pod.uid]
        if mandate and mandate.group and mandate.group.labels:
            labels = mandate.group.labels.items()
            yield from (
                each
                for each in self._placed.values()
                if each.namespace == pod.namespace and labels <= each.labels.items()
            )
        elif mandate and mandate.group:
            yield from (each for each in self._tenancy.placed(key) if each.uid in self._placed)
        elif mandate or (pod.owner and not only_if_moved and not is_node_bound(key.group_kind)):
            yield pod

    def _likeness(
        self, place: NodeCapacity, chip: str, touched: dict[str, NodeCapacity], demands: Sequence[Demand]
    ) -> Hashable:
        """Losses that have the same are judged once."""
        pods = Counter[tuple[PodRequirements, bool]]()
        for each in demands:
            pods[each.need, each.judged] += each.pods
        needs = sorted({need for need, _ in pods}, key=hash)

        def seen(each: NodeCapacity) -> Hashable:
            offers = (
                (
                    each.refusal(need),
                    *map(tuple, (each.groups(need, surely=surely) for surely in (True, False))),
                )
                for need in needs
            )
            return tuple(offers), frozenset(each.free.items())

        changes = Counter(
            (seen(self._tenancy.places[name]), seen(each) if chip or name != place.name else None)
            for name, each in touched.items()
        )
        return frozenset(pods.items()), frozenset(changes.items())

    def _mandate_of(self, uid: str) -> Evictable | None:
        pod = self._placed[uid]
        owner = decide_owner(self._cluster, pod) if pod.uses_npus else None
        return owner if isinstance(owner, Evictable) else None
