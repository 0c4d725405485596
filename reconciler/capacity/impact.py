"""Counts the pods that a sync would restart, stop and start."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from reconciler.api.value_types import nodes_allowed
from reconciler.ascend import labels as vendor
from reconciler.ascend.components import find_program
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload
from reconciler.capacity.results import Impact, ImpactKind
from reconciler.cluster.pods import Pod
from reconciler.scheduling.predicates import matches_node_affinity
from reconciler.workloads.registry import is_node_bound


class _WorkloadSize(NamedTuple):
    pods: int
    chips: int

    def chips_of(self, pods: int) -> int:
        """Return how many chips some of the workload's pods use. `pods` is the number of those pods.

        Every pod of the workload is assumed to use the same number of chips.
        """
        return self.chips * pods // max(self.pods, 1)


def pod_impacts(projected: ProjectedCluster, *, offline: bool) -> Iterator[Impact]:
    """Return how many pods of each workload a sync restarts, stops or starts."""
    for workload in projected.workloads:
        yield from _impacts_on(workload, projected, offline=offline)


def _impacts_on(
    workload: ProjectedWorkload, projected: ProjectedCluster, *, offline: bool
) -> Iterator[Impact]:
    key, change = workload.key, workload.change
    scheduled = projected.scheduled_pods(key)
    before = (
        _declared_size(workload.base, projected) if offline else _size_of([(pod, 1) for pod in scheduled])
    )
    # A DaemonSet's live pods are a better count than its selector gives, unless its nodes change.
    changes_nodes = change and (
        change.action == "create" or any("nodeSelector" in field.steps for field in change.fields)
    )
    after = _declared_size(workload, projected) if offline or changes_nodes or workload.is_counted else before
    existing_pods = len(projected.pods.get(key, ()))
    is_rescaled = workload.live_size is not None and after.pods not in (before.pods, existing_pods)
    if not (change or is_rescaled):
        return

    is_component = bool(
        (workload.manifest and workload.manifest.component) or find_program(key.namespace, key.name)
    )
    kept = min(before.pods, after.pods)
    effects: dict[ImpactKind, tuple[int, int]] = {
        "restarts": (kept if workload.restarts else 0, before.chips_of(kept)),
        "stops": (before.pods - kept, before.chips - before.chips_of(kept)),
        "starts": (after.pods - kept, after.chips_of(after.pods - kept)),
    }
    for effect, (pods, chips) in effects.items():
        if not pods:
            continue
        nodes = None
        if is_node_bound(key.group_kind):
            nodes = pods
        elif effect != "starts" and pods == len(scheduled):
            nodes = len({pod.node for pod in scheduled})
        rollout = workload.rollout if effect == "restarts" else None
        batch = min(nodes_allowed(rollout.max_unavailable, pods), pods) if rollout else None
        yield Impact(key, effect, pods, chips, nodes, is_component, bool(change and change.drift), batch)


def _declared_size(workload: ProjectedWorkload | None, projected: ProjectedCluster) -> _WorkloadSize:
    """Return how many pods and chips a workload has, according to its manifest."""
    if workload is None or workload.declared is None or workload.sample_pods:
        return _size_of(workload.sample_pods if workload else ())
    kind, templates = workload.declared.description, workload.declared.templates
    if kind.is_node_bound:
        pods = sum(
            matches_node_affinity(node.name, node.labels, templates[0].node_selector, {})
            for node in projected.cluster.nodes.values()
        )
        return _WorkloadSize(pods, pods * templates[0].npus.total())
    if kind.is_counted or not kind.replaces_pods:
        return _WorkloadSize(0, 0)  # a hook, a malformed template, or a kind that has no pods of its own
    return _WorkloadSize(
        pods=sum(template.pods for template in templates),
        chips=sum(template.pods * template.npus.total() for template in templates),
    )


def _size_of(pods: Sequence[tuple[Pod, int]]) -> _WorkloadSize:
    """Return the total number of pods and chips in a list of (pod, number of replicas) pairs.

    A vNPU counts as one chip.
    """

    def chips(pod: Pod) -> int:
        return sum(1 if name == vendor.NPU_CORE else pod.requests[name] for name in pod.npu_resources)

    return _WorkloadSize(sum(number for _, number in pods), sum(number * chips(pod) for pod, number in pods))
