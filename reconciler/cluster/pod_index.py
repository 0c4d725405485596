"""A cluster's pods, by each thing that a decision looks them up by."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeVar

from reconciler.cluster.pods import Pod
from reconciler.core.objects import Key

K = TypeVar("K", bound=Hashable)
Lineage = tuple[str, str, Key | None]  # a namespace, a controller's UID, and the workload that a label names


@dataclass(frozen=True)
class PodIndex(Collection[Pod]):
    by_uid: dict[str, Pod] = field(default_factory=dict)
    by_node: dict[str, tuple[Pod, ...]] = field(default_factory=dict)
    by_lineage: dict[Lineage, tuple[Pod, ...]] = field(default_factory=dict)  # each of one workload

    def changed(self, gone: Collection[Pod], come: Collection[Pod]) -> "PodIndex":
        """A new index, at a cost that follows the change."""
        by_uid = dict(self.by_uid)
        for pod in gone:
            del by_uid[pod.uid]
        by_uid.update((pod.uid, pod) for pod in come)
        return PodIndex(
            by_uid,
            _regrouped(self.by_node, attrgetter("node"), gone, come),
            _regrouped(self.by_lineage, _lineage, gone, come),
        )

    def __iter__(self) -> Iterator[Pod]:
        return iter(self.by_uid.values())

    def __len__(self) -> int:
        return len(self.by_uid)

    def __contains__(self, pod: object) -> bool:
        return isinstance(pod, Pod) and self.by_uid.get(pod.uid) == pod


def _lineage(pod: Pod) -> Lineage:
    return pod.namespace, pod.owner.uid if pod.owner else "", pod.labelled_workload


def _regrouped(
    groups: Mapping[K, tuple[Pod, ...]], key: Callable[[Pod], K], gone: Collection[Pod], come: Collection[Pod]
) -> dict[K, tuple[Pod, ...]]:
    result, left, joined = dict(groups), {pod.uid for pod in gone}, defaultdict(list)
    for pod in come:
        joined[key(pod)].append(pod)
    for each in dict.fromkeys([*map(key, gone), *joined]):
        if pods := (*(pod for pod in result.pop(each, ()) if pod.uid not in left), *joined[each]):
            result[each] = pods
    return result
