"""Predicts the state of the cluster after a sync, so that `plan` can preview fault handling."""

from dataclasses import replace

import orjson

from reconciler.cluster.applications import Application
from reconciler.cluster.snapshot import Cluster
from reconciler.targets.kubernetes.plan import KubernetesPlan
from reconciler.workloads.live import Workload
from reconciler.workloads.planned_work import RolloutState


class PlanProjection:
    """A function that predicts how a sync would change a snapshot of the cluster.

    The returned snapshot has the policies, node labels and updated workloads from the plan.
    """

    def __init__(self, plan: KubernetesPlan) -> None:
        self._applications = {plan.desired.name: Application.of(plan.settled())}
        self._updated = {
            step.uid: orjson.loads(step.dry_run_result)
            for step in plan.steps
            if step.dry_run_result and step.uid
        }
        self._label_patches = {
            node.name: node.relabelling.patch(node.live) for node in plan.nodes if node.change
        }

    def __call__(self, cluster: Cluster) -> Cluster:
        updated = {
            uid: Workload.of(body)
            for uid, body in self._updated.items()
            if uid in cluster.workloads or RolloutState.of(body)
        }
        nodes = dict(cluster.nodes)
        for name, patch in self._label_patches.items():
            if name in nodes:
                merged = {**nodes[name].labels, **patch}
                labels = {key: value for key, value in merged.items() if value is not None}
                nodes[name] = replace(nodes[name], labels=labels)
        return replace(
            cluster,
            nodes=nodes,
            workloads={**cluster.workloads, **updated},
            applications={**cluster.applications, **self._applications},
        )
