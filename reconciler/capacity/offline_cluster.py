"""Builds a simulated cluster from a revision's NodePools, for a plan that has no access to a real one.

Every chip is healthy, and the only pods are those that the revision declares. A pool with a `nodeSelector`
has no nodes here, and the pods that may run in it are left out of the fit.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from reconciler.api.chip_policy import ChipPolicy
from reconciler.api.documents import Manifest
from reconciler.api.fault_policy import FaultPolicy
from reconciler.api.maintenance_plan import MaintenancePlan
from reconciler.ascend.device_info import DeviceInfo
from reconciler.capacity.offline_knowledge import OfflineKnowledge
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload, project_workloads
from reconciler.capacity.sync_waves import last_wave_to_apply
from reconciler.cluster.applications import Application
from reconciler.cluster.health_sources.device_plugin import DEVICE_PLUGIN
from reconciler.cluster.nodes import Node
from reconciler.cluster.snapshot import Cluster
from reconciler.core.changes import Change
from reconciler.core.objects import Key
from reconciler.desired.model import Desired
from reconciler.remediation import enforcement
from reconciler.remediation.decision import decide_isolation
from reconciler.scheduling.pod_selectors import HOSTNAME
from reconciler.state.ledger import Ledger

_PODS_PER_NODE = 110  # the kubelet's default


def build_offline_cluster(
    desired: Desired,
    manifests: Mapping[Key, Manifest],
    changes: Iterable[Change],
    base: Sequence[ProjectedWorkload] = (),
) -> ProjectedCluster:
    """Return a simulated cluster with the nodes and workloads that a revision declares.

    `base` has the workloads of the earlier revision that the plan compares with.
    """
    changes = list(changes)
    cluster = _cluster_from_pools(desired)
    decision = decide_isolation(cluster, Ledger(), 0)
    if cluster.chip_policy.public_fault:  # a hold then isolates only its chip, and taints no node
        taints = {node: keys for node, keys in decision.taints.items() if node in cluster.under_maintenance}
        decision = replace(decision, taints=taints)
    declared = list(project_workloads(manifests, changes, {}))
    knowledge = OfflineKnowledge(cluster.nodes.values(), desired.pools.values(), declared)
    adapt_pod = knowledge.without_unknown_constraints

    base_by_key = {workload.key: workload for workload in base}
    workloads = [
        replace(workload, adapt_pod=adapt_pod, base=base_by_key.get(workload.key)) for workload in declared
    ]
    # A workload whose change is skipped stays in the cluster, as the base revision declares it.
    workloads += [
        replace(base_by_key[change.key], adapt_pod=adapt_pod)
        for change in changes
        if change.result != "planned" and change.key in base_by_key
    ]
    pods = [pod for workload in workloads for pod, _ in workload.sample_pods]
    requested = {name for pod in pods for name in pod.npu_resources}
    in_percent = {name for pod in pods if pod.uses_soft_sharing for name in pod.npu_resources}
    return ProjectedCluster(
        enforcement.with_taints(cluster, decision.taints),
        decision,
        workloads,
        knowledge.limits([manifest.body for manifest in manifests.values()]),
        frozenset((requested - knowledge.resources) | in_percent),
        last_wave_to_apply(manifests.values(), changes),
        pool_of_unknown_size=knowledge.pool_of_unknown_size,
    )


def _cluster_from_pools(desired: Desired) -> Cluster:
    nodes = {}
    for pool in desired.pools.values():
        chips = {pool.spec.chip_resource: pool.spec.chips} if pool.spec.hardware else {}
        for name in pool.spec.node_names:
            labels = pool.node_labels | {HOSTNAME: name, "kubernetes.io/os": "linux"}
            nodes[name] = Node(
                name, chips, chips | {"pods": _PODS_PER_NODE}, labels=labels, stack=pool.spec.effective_stack
            )
    policies = desired.policies.values()
    application = Application(
        frozenset(manifest.key for manifest in desired.manifests),
        tuple(desired.pools.values()),
        tuple(policy for policy in policies if isinstance(policy, FaultPolicy)),
        tuple(policy for policy in policies if isinstance(policy, ChipPolicy)),
        maintenance_plans=tuple(policy for policy in policies if isinstance(policy, MaintenancePlan)),
        namespace=desired.revision.config.namespace,
    )
    reports = {
        name: DeviceInfo() for name, node in nodes.items() if node.capacity and node.stack == "MindCluster"
    }
    return Cluster(nodes, {DEVICE_PLUGIN.name: reports}, (), {}, {desired.name: application})
