"""The pods that a sync would restart, stop and start."""

from collections.abc import Iterator, Sequence

from reconciler.ascend import labels as vendor
from reconciler.ascend.components import program_named
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload
from reconciler.capacity.results import Effect, Impact
from reconciler.cluster.pods import Pod
from reconciler.scheduling.predicates import matches_node_affinity
from reconciler.workloads.registry import is_node_bound


def impacts(tenancy: ProjectedCluster, *, offline: bool) -> Iterator[Impact]:
    for each in tenancy.workloads:
        placed = tenancy.placed(each.key)
        had, held = _extent(each.was, tenancy) if offline else _size([(pod, 1) for pod in placed])
        # The cluster knows better than a selector where a DaemonSet's pods are.
        moved = each.change and (
            each.change.action == "create"
            or any("nodeSelector" in field.steps for field in each.change.fields)
        )
        has, holds = _extent(each, tenancy) if offline or moved or each.is_counted else (had, held)
        if not (
            each.change
            or (each.size is not None and has != had and has != len(tenancy.pods.get(each.key, ())))
        ):
            continue
        component = bool(
            (each.manifest and each.manifest.component) or program_named(each.key.namespace, each.key.name)
        )
        kept = min(had, has)
        effects: dict[Effect, tuple[int, int]] = {
            "restarts": (kept * each.restarts, held * kept // max(had, 1)),
            "stops": (had - kept, held - held * kept // max(had, 1)),
            "starts": (has - kept, holds * (has - kept) // max(has, 1)),
        }
        for effect, (pods, chips) in effects.items():
            whole = effect != "starts" and pods == len(placed)
            nodes = (
                pods
                if is_node_bound(each.key.group_kind)
                else len({pod.node for pod in placed})
                if whole
                else None
            )
            if pods:
                yield Impact(
                    each.key, effect, pods, chips, nodes, component, bool(each.change and each.change.drift)
                )


def _extent(workload: ProjectedWorkload | None, tenancy: ProjectedCluster) -> tuple[int, int]:
    """Its pods and chips, by its manifest."""
    if workload is None or workload.workload is None or workload.samples:
        return _size(workload.samples if workload else ())
    declared = workload.workload
    if declared.description.is_node_bound:
        template = declared.templates[0]
        pods = sum(
            matches_node_affinity(node.name, node.labels, template.node_selector, {})
            for node in tenancy.cluster.nodes.values()
        )
        return pods, pods * template.npus.total()
    if declared.description.is_counted or not declared.description.replaces_pods:
        return 0, 0  # a hook, a malformed template, or a kind that has no pods of its own
    templates = declared.templates
    return sum(template.pods for template in templates), sum(
        template.pods * template.npus.total() for template in templates
    )


def _size(pods: Sequence[tuple[Pod, int]]) -> tuple[int, int]:
    """Pods, and chips. A vNPU counts as one."""

    def chips(pod: Pod) -> int:
        return sum(1 if name == vendor.NPU_CORE else pod.requests[name] for name in pod.npu_resources)

    return sum(number for _, number in pods), sum(number * chips(pod) for pod, number in pods)
