"""The pods that a sync would restart, stop and start."""

from collections.abc import Iterator, Sequence

from reconciler.ascend import labels as vendor
from reconciler.ascend.components import program_named
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload
from reconciler.capacity.results import Effect, Impact
from reconciler.cluster.pods import Pod
from reconciler.core.objects import DAEMON_SET, LEADER_WORKER_SET, dig
from reconciler.scheduling.predicates import matches_node_affinity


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
                if each.key.group_kind == DAEMON_SET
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
    templates, spec = workload.workload.templates, workload.workload.manifest.body.get("spec")
    pods = 0
    if workload.key.group_kind == DAEMON_SET:
        pods = sum(
            matches_node_affinity(node.name, node.labels, templates[0].node_selector, {})
            for node in tenancy.cluster.nodes.values()
        )
    elif workload.key.group_kind == LEADER_WORKER_SET:
        pods = templates[-1].replicas * (
            size if type(size := dig(spec, "leaderWorkerTemplate", "size")) is int else 1
        )
    return pods, pods * templates[-1].npus.total() if pods else 0


def _size(pods: Sequence[tuple[Pod, int]]) -> tuple[int, int]:
    """Pods, and chips. A vNPU counts as one."""

    def chips(pod: Pod) -> int:
        return sum(1 if name == vendor.NPU_CORE else pod.requests[name] for name in pod.npu_resources)

    return sum(number for _, number in pods), sum(number * chips(pod) for pod, number in pods)
