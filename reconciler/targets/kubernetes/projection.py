"""Applies a plan to a snapshot of the cluster, so that fault handling can be previewed."""

from dataclasses import replace

from reconciler.cluster.applications import Application
from reconciler.cluster.snapshot import Cluster
from reconciler.targets.kubernetes.plan import Plan
from reconciler.workloads.live import Workload


class AsIfSynced:
    """Gives a cluster a revision's policies, labels and workloads, so that a plan shows the moves to come."""

    def __init__(self, planned: Plan) -> None:
        self._scopes = {planned.desired.name: Application.of(planned.settled())}
        self._updated = {step.uid: step.after for step in planned.steps if step.after and step.uid}
        self._labels = {node.name: node.relabelling.patch(node.live) for node in planned.nodes if node.change}

    def __call__(self, cluster: Cluster) -> Cluster:
        updated = {uid: Workload.of(body) for uid, body in self._updated.items() if uid in cluster.workloads}
        nodes = {
            name: replace(
                node,
                labels={
                    key: value
                    for key, value in {**node.labels, **self._labels[name]}.items()
                    if value is not None
                },
            )
            if name in self._labels
            else node
            for name, node in cluster.nodes.items()
        }
        return replace(
            cluster,
            nodes=nodes,
            workloads={**cluster.workloads, **updated},
            applications={**cluster.applications, **self._scopes},
        )
