"""Checks that quotas and Volcano queues admit a replacement pod while the old pod still counts for them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from reconciler.ascend import labels as vendor
from reconciler.ascend.components import DEFAULT_QUEUE
from reconciler.cluster.limits import Allowance, Quota
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster


class Shortage(NamedTuple):
    """Why one more pod would not be admitted."""

    reason: str
    is_temporary: bool  # there is room once the pods that are being replaced, or are terminating, have gone


class ExtraPods:
    """Checks, for one pod after another, whether a second copy of it would be admitted."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._copied: list[Pod] = []

    def add(self, pod: Pod) -> None:
        """Count a copy of `pod` that is about to be created."""
        self._copied.append(pod)

    def shortage_for(self, pod: Pod) -> Shortage | None:
        """Return what keeps a copy of `pod` from being admitted, or None. A lasting shortage comes first."""
        shortages = (*self._quota_shortages(pod), *self._queue_shortages(pod))
        return min(shortages, key=lambda shortage: shortage.is_temporary, default=None)

    def _quota_shortages(self, pod: Pod) -> Iterator[Shortage]:
        quotas = sorted(quota for quota in self._cluster.limits.quotas if quota.namespace == pod.namespace)
        copied = [other for other in self._copied if other.namespace == pod.namespace] if quotas else []
        for quota in (quota for quota in quotas if _counts(quota, pod)):
            for allowance in quota.allowances:
                needed = _usage(allowance, [pod])
                if needed and allowance.used + _usage(allowance, copied) + needed > allowance.hard:
                    yield Shortage(
                        f"ResourceQuota {quota.namespace}/{quota.name} has too little {allowance.name} "
                        "left for one more pod",
                        self._lasting_use(quota, allowance) + needed <= allowance.hard,
                    )

    def _lasting_use(self, quota: Quota, allowance: Allowance) -> int:
        pods = self._cluster.pods_in(quota.namespace)
        leaving = _usage(allowance, [pod for pod in pods if _is_leaving(pod)])
        if allowance.name == "count/pods":  # this also counts finished pods, which the snapshot lacks
            return allowance.used - leaving
        # The quota's status still counts a pod for a moment after the pod has gone.
        return min(allowance.used, _usage(allowance, pods)) - leaving

    def _queue_shortages(self, pod: Pod) -> Iterator[Shortage]:
        name = _queue_of(pod)
        for queue in (queue for queue in self._cluster.limits.queues if queue.name == name):
            copied = [other for other in self._copied if _queue_of(other) == name]
            for resource, capability in queue.capability:
                needed = pod.requests.get(resource, 0)
                lasting = self._queue_use[name, resource, False]
                temporary = self._queue_use[name, resource, True]
                temporary += sum(other.requests.get(resource, 0) for other in copied)
                if needed and lasting + temporary + needed > capability:
                    yield Shortage(
                        f"the Volcano queue {name} has too little {resource} left for one more pod",
                        lasting + needed <= capability,
                    )

    @cached_property
    def _queue_use(self) -> Counter[tuple[str, str, bool]]:
        """What pods request, by their queue, the resource, and whether the pods are leaving."""
        use = Counter[tuple[str, str, bool]]()
        for pod in self._cluster.pods:
            if queue := _queue_of(pod):
                for resource, amount in pod.requests.items():
                    use[queue, resource, _is_leaving(pod)] += amount
        return use


def _counts(quota: Quota, pod: Pod) -> bool:
    """Return whether a quota may count a running pod. It does not if it counts less than that pod uses."""
    return not quota.has_scopes or all(
        allowance.used >= _usage(allowance, [pod]) for allowance in quota.allowances
    )


def _usage(allowance: Allowance, pods: Sequence[Pod]) -> int:
    is_limit = allowance.name.startswith("limits.")
    return sum((pod.limits if is_limit else pod.requests).get(allowance.resource, 0) for pod in pods)


def _queue_of(pod: Pod) -> str:
    return (pod.queue or DEFAULT_QUEUE) if pod.scheduler == vendor.VOLCANO else ""


def _is_leaving(pod: Pod) -> bool:
    return pod.terminating or pod.detached_from is not None
