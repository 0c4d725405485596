"""The pods that a sync would restart, stop and start."""

from collections.abc import Iterator, Sequence

from reconciler.ascend import labels as vendor
from reconciler.ascend.components import program_named
from reconciler.capacity.revised import Revised
from reconciler.capacity.tenancy import Tenancy
from reconciler.faults.pods import Pod
from reconciler.spec.objects import DAEMON_SET
from reconciler.spec.review import Impact
from reconciler.spec.scheduling import attracts


def impacts(tenancy: Tenancy, *, offline: bool) -> Iterator[Impact]:
    for each in (workload for workload in tenancy.workloads if workload.change):
        component = bool(
            (each.manifest and each.manifest.component) or program_named(each.key.namespace, each.key.name)
        )
        placed = tenancy.placed(each.key)
        old = each.before if offline else [(pod, 1) for pod in placed]
        (had, held), (has, holds) = _size(old), _size(each.samples)
        nodes = None if offline else len({pod.node for pod in placed})
        if each.key.group_kind == DAEMON_SET and each.change:
            created = each.change.action == "create"
            pods = _nodes_of(each, tenancy) if offline or created else had
            if pods and (created or each.restarts):
                yield Impact(
                    each.key,
                    "starts" if created else "restarts" if each.manifest else "stops",
                    pods,
                    held,
                    pods,
                    component,
                )
        elif each.restarts and had:
            yield Impact(each.key, "restarts" if each.manifest else "stops", had, held, nodes, component)
            if has > had:
                yield Impact(each.key, "starts", has - had, holds * (has - had) // has, None, component)
        elif each.is_counted and has != had:
            yield Impact(
                each.key,
                "starts" if has > had else "stops",
                abs(has - had),
                abs(holds - held),
                None,
                component,
            )


def _size(pods: Sequence[tuple[Pod, int]]) -> tuple[int, int]:
    """Pods, and chips. A vNPU counts as one."""

    def chips(pod: Pod) -> int:
        return sum(1 if name == vendor.NPU_CORE else pod.requests[name] for name in pod.npu_resources)

    return sum(number for _, number in pods), sum(number * chips(pod) for pod, number in pods)


def _nodes_of(daemon_set: Revised, tenancy: Tenancy) -> int:
    templates = daemon_set.workload.templates if daemon_set.workload else ()
    return sum(
        attracts(node.name, node.labels, each.node_selector, {})
        for each in templates
        for node in tenancy.cluster.nodes.values()
    )
