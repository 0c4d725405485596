"""An index of a cluster's pods, by UID, by node and by owner."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeVar

from reconciler.cluster.pods import Pod
from reconciler.core.objects import Key

K = TypeVar("K", bound=Hashable)
# A namespace, a controller's UID, and the workloads that labels name. Equal keys mean the same workload.
OwnerKey = tuple[str, str, tuple[Key, ...]]


@dataclass(frozen=True)
class PodIndex(Collection[Pod]):
    """An immutable collection of pods, in which pods can be looked up by UID, by node and by owner."""

    by_uid: dict[str, Pod] = field(default_factory=dict)
    by_node: dict[str, tuple[Pod, ...]] = field(default_factory=dict)
    by_owner: dict[OwnerKey, tuple[Pod, ...]] = field(default_factory=dict)
    detached: tuple[Pod, ...] = ()  # the pods that are detached from their ReplicaSets

    def with_changes(self, removed: Collection[Pod], added: Collection[Pod]) -> "PodIndex":
        """Return a new index without the pods in `removed`, and with the pods in `added`.

        To save time, only the entries that contain one of those pods are rebuilt.
        """
        by_uid = dict(self.by_uid)
        for pod in removed:
            del by_uid[pod.uid]
        by_uid.update((pod.uid, pod) for pod in added)
        still_detached = (pod for pod in self.detached if by_uid.get(pod.uid) is pod)
        detached = {pod.uid: pod for pod in (*still_detached, *added) if pod.detached_from}
        return PodIndex(
            by_uid,
            _update_groups(self.by_node, attrgetter("node"), removed, added),
            _update_groups(self.by_owner, _owner_key, removed, added),
            tuple(detached.values()),
        )

    def __iter__(self) -> Iterator[Pod]:
        return iter(self.by_uid.values())

    def __len__(self) -> int:
        return len(self.by_uid)

    def __contains__(self, pod: object) -> bool:
        return isinstance(pod, Pod) and self.by_uid.get(pod.uid) == pod


def detached_among(pods: Collection[Pod]) -> Collection[Pod]:
    """Return the pods that are detached from their ReplicaSets."""
    return pods.detached if isinstance(pods, PodIndex) else [pod for pod in pods if pod.detached_from]


def _owner_key(pod: Pod) -> OwnerKey:
    return pod.namespace, pod.owner.uid if pod.owner else "", pod.labelled_workloads


def _update_groups(
    groups: Mapping[K, tuple[Pod, ...]],
    key_of: Callable[[Pod], K],
    removed: Collection[Pod],
    added: Collection[Pod],
) -> dict[K, tuple[Pod, ...]]:
    result = dict(groups)
    removed_uids = {pod.uid for pod in removed}
    added_by_key = defaultdict(list)
    for pod in added:
        added_by_key[key_of(pod)].append(pod)
    for key in dict.fromkeys([*map(key_of, removed), *added_by_key]):
        kept = [pod for pod in result.pop(key, ()) if pod.uid not in removed_uids]
        if kept or added_by_key[key]:
            result[key] = (*kept, *added_by_key[key])
    return result
