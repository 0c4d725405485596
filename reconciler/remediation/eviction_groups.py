"""Eviction groups: the pods that depend on each other, and so are evicted together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.causes import AffectedPod
from reconciler.remediation.evictability import Evictable, NotEvictable, evictability_of
from reconciler.state.ledger import CreationCutoff, PodGrouping
from reconciler.workloads.live import Workload

MAX_GROUP_SIZE = 5000  # pods; the ledger has to store a move for each
GROUP_RESTART_SECONDS = 5  # that a controller gets to delete the rest of a group, once one pod is gone

GroupKey = tuple[str, ...]


@dataclass(frozen=True)
class EvictionGroup:
    """Pods that are evicted together. A pod that depends on no other pod is a group of one."""

    affected: Sequence[AffectedPod]  # the pods that have a cause to move; those that no longer work first
    members: Sequence[tuple[Pod, Evictable]]  # the same pods, and then the rest of the group

    @property
    def leader(self) -> Evictable:
        """The workload and the eviction settings of the group's first pod. The whole group uses them."""
        return self.members[0][1]

    @property
    def voluntary(self) -> bool:
        """Whether the group's move is voluntary, which means that all the pods of the group still work."""
        return self.affected[0].cause.voluntary

    @property
    def is_stuck_terminating(self) -> bool:
        """Whether the group is a single pod that is stuck in Terminating because its node is not Ready.

        Something other than the reconciler evicted that pod.
        """
        return self.affected[0].pod.terminating

    @property
    def mode(self) -> Literal["grace", "force"]:
        """How the pods are removed: `grace` evicts them, and `force` deletes them immediately.

        `force` is used only if some pod no longer works, and the settings of every pod allow `force`.
        """
        is_forced = not self.voluntary and all(evictable.mode == "force" for _, evictable in self.members)
        return "force" if is_forced else "grace"

    @property
    def jobs(self) -> list[Workload]:
        """The workloads that the eviction must not end, or leave without a retry. None is listed twice."""
        return list({job.uid: job for _, evictable in self.members for job in evictable.jobs}.values())

    def members_of(self, job: Workload) -> list[tuple[Pod, Evictable]]:
        """Return the members that belong to one of `jobs`."""
        return [member for member in self.members if any(own.uid == job.uid for own in member[1].jobs)]

    @cached_property
    def members_to_evict(self) -> Sequence[tuple[Pod, Evictable]]:
        """The pods of the group that the reconciler has to evict itself, in that order.

        If a controller restarts several pods when one of them is evicted, only one of those is listed. A
        second eviction could make it start a pod that it then has to delete again.
        """
        # A controller may leave a group alone while that is still starting.
        is_starting = any(pod.is_pending for pod, _ in self.members)
        is_forced = self.mode == "force"
        owners = {
            _controller_group(pod, evictable): (pod, evictable)
            for pod, evictable in self.members
            if evictable.rule.is_owning_member(pod.labels)
        }
        chosen: dict[GroupKey, tuple[Pod, Evictable]] = {}
        for member in self.members:
            pod, evictable = member
            key = _controller_group(pod, evictable)
            if evictable.workload.eviction_cost.restarts_all_pods:
                chosen.setdefault((evictable.workload.uid,), member)
            elif key in owners:
                chosen[key] = owners[key]
            elif evictable.rule.restarts_group and not is_starting:
                chosen.setdefault(key, member)
            else:
                chosen[(pod.uid,)] = member
        # A pod on a lost node never finishes terminating, so its grace period has to start now.
        lost = [
            member
            for affected, member in zip(self.affected, self.members, strict=False)
            if affected.cause.kind == "lost" and not is_forced and is_stopped_with_group(member[1])
        ]
        return list({pod.uid: (pod, evictable) for pod, evictable in (*chosen.values(), *lost)}.values())

    @property
    def members_to_follow(self) -> Sequence[tuple[Pod, Evictable]]:
        """The affected pods that their controller will delete.

        They get a move too, because a pod on a bad chip can be slow to stop, and may have to be forced.
        """
        evicted = {pod.uid for pod, _ in self.members_to_evict}
        return [
            (pod, evictable)
            for pod, evictable in self.members[: len(self.affected)]
            if pod.uid not in evicted and is_stopped_with_group(evictable)
        ]


def is_stopped_with_group(evictable: Evictable) -> bool:
    """Return whether the eviction of one other pod of its group can make the controller delete a pod."""
    return evictable.rule.restarts_group or bool(evictable.rule.owning_member)


def owns_its_group(cluster: Cluster, pod: Pod) -> bool:
    """Return whether a pod owns the other pods of its group, and so needs foreground deletion.

    The others then stop at the same time, and are gone before the pod's replacement is created.
    """
    evictability = evictability_of(cluster, pod)
    return isinstance(evictability, Evictable) and evictability.rule.is_owning_member(pod.labels)


def _controller_group(pod: Pod, evictable: Evictable) -> GroupKey:
    """Return a key that is equal for the pods that their controller treats as one group."""
    labels = evictable.rule.group_labels
    return (evictable.workload.uid, *(pod.labels.get(label, pod.uid) for label in labels))


def form_groups(
    cluster: Cluster, affected_pods: Iterable[AffectedPod]
) -> Iterator[EvictionGroup | AffectedPod]:
    """Sort the affected pods into eviction groups, and return the groups.

    A pod that must not be evicted is returned as an `AffectedPod`, outside any group.
    """
    by_group: dict[GroupKey, list[AffectedPod]] = defaultdict(list)
    for affected in affected_pods:
        pod, evictability = affected.pod, affected.evictability
        if isinstance(evictability, NotEvictable):
            yield affected
        elif evictability.grouping:
            key = group_key(pod.namespace, evictability.workload.uid, evictability.grouping)
            by_group[key].append(affected)
        else:
            by_group[(pod.uid,)].append(affected)
    for group in by_group.values():
        group.sort(key=lambda affected: (affected.cause.voluntary, affected.pod.name))
        members = _members_or_reason(cluster, group)
        if isinstance(members, str):
            for affected in group:
                own = affected.evictability
                yield replace(affected, evictability=NotEvictable(members, own.policy, own.policy_source))
        else:
            yield EvictionGroup(group, members)


def group_key(namespace: str, workload_uid: str, grouping: PodGrouping) -> GroupKey:
    """Return a key that identifies an eviction group. The key stays the same when the pods are replaced."""
    if grouping.labels:
        return (namespace, *(f"{key}={value}" for key, value in sorted(grouping.labels.items())))
    return (workload_uid,)


def peer_pods(
    cluster: Cluster, namespace: str, workload_uid: str, grouping: PodGrouping | None
) -> Sequence[Pod]:
    """Return the pods of the eviction group that `grouping` describes.

    If `grouping` is None or has no labels, return all the pods of the workload with the UID `workload_uid`.
    """
    if grouping and grouping.labels:
        return [pod for pod in cluster.pods_in(namespace) if grouping.labels.items() <= pod.labels.items()]
    return cluster.replicas_of(namespace, workload_uid)


def creation_cutoff(pods: Sequence[Pod]) -> CreationCutoff:
    """Return a `CreationCutoff`, which records when the newest pod in `pods` was created.

    `is_created_after` later uses the result to distinguish replacement pods from the original pods.
    """
    newest = max(pod.created for pod in pods)
    uids = sorted(_short_uid(pod) for pod in pods if pod.created == newest)
    return CreationCutoff(newest=newest, uids=tuple(uids))


def is_created_after(pod: Pod, cutoff: CreationCutoff | None) -> bool:
    """Return whether a pod is newer than all the pods that `cutoff` was computed from.

    Return False if `cutoff` is None.
    """
    if cutoff is None or pod.created < cutoff.newest:
        return False
    return pod.created > cutoff.newest or _short_uid(pod) not in cutoff.uids


def _short_uid(pod: Pod) -> str:
    return pod.uid[-8:]


def _members_or_reason(cluster: Cluster, group: Sequence[AffectedPod]) -> list[tuple[Pod, Evictable]] | str:
    """Return all the pods of an eviction group, given the group's affected pods in `group`.

    If the group must not be evicted, return a string with the reason instead.
    """
    members = [
        (affected.pod, affected.evictability)
        for affected in group
        if isinstance(affected.evictability, Evictable)
    ]
    first_pod, leader = members[0]
    if not leader.grouping:
        return members
    affected_uids = {pod.uid for pod, _ in members}
    peers = peer_pods(cluster, first_pod.namespace, leader.workload.uid, leader.grouping)
    if len(peers) > MAX_GROUP_SIZE:
        return f"the pod's eviction group has over {MAX_GROUP_SIZE} pods, which is too many to evict together"
    for pod in sorted(peers, key=lambda pod: pod.name):
        if pod.uid not in affected_uids and not pod.terminating:
            evictability = evictability_of(cluster, pod)
            if not isinstance(evictability, Evictable):
                reason = (
                    evictability.reason if evictability else "no application or FaultPolicy covers the pod"
                )
                return f"Pod {pod.name} is in the same eviction group, and must not be evicted: {reason}"
            members.append((pod, evictability))
    return members
