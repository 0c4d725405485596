"""Builds a simulated cluster from a revision's NodePools, for a plan that has no access to a real one.

Every chip is healthy, and the only pods are those that the revision declares.
"""

from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from functools import partial

from reconciler.api.documents import Manifest
from reconciler.api.policies import ChipPolicy, FaultPolicy
from reconciler.ascend.chips import is_npu_resource
from reconciler.ascend.device_info import DeviceInfo
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload, project_workloads
from reconciler.capacity.sync_waves import last_wave_to_apply
from reconciler.cluster.applications import Application
from reconciler.cluster.health_sources.device_plugin import DEVICE_PLUGIN
from reconciler.cluster.limits import Limits, Volume
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.changes import Change
from reconciler.core.objects import Json, Key
from reconciler.core.pod_spec import HOST_PORT_PREFIX
from reconciler.desired.model import Desired
from reconciler.remediation import enforcement
from reconciler.remediation.decision import decide_isolation
from reconciler.scheduling.anti_affinity import HOSTNAME
from reconciler.scheduling.predicates import required_node_terms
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
        decision = replace(decision, taints=taints, tainted_nodes=taints.keys())
    labels = {label for node in cluster.nodes.values() for label in node.labels}
    resources = {name for node in cluster.nodes.values() for name in node.allocatable}
    adapt_pod = partial(_without_unknown_constraints, labels=labels, resources=resources)

    base_by_key = {workload.key: workload for workload in base}
    workloads = [
        replace(workload, adapt_pod=adapt_pod, base=base_by_key.get(workload.key))
        for workload in project_workloads(manifests, changes, {})
    ]
    # A workload whose change is skipped stays in the cluster, as the base revision declares it.
    workloads += [
        replace(base_by_key[change.key], adapt_pod=adapt_pod)
        for change in changes
        if change.result != "planned" and change.key in base_by_key
    ]
    requested = {
        name for workload in workloads for pod, _ in workload.sample_pods for name in pod.npu_resources
    }
    return ProjectedCluster(
        enforcement.with_taints(cluster, decision.taints),
        decision,
        workloads,
        _declared_limits([manifest.body for manifest in manifests.values()]),
        frozenset(requested - resources),
        last_wave_to_apply(manifests.values(), changes),
    )


def _without_unknown_constraints(pod: Pod, *, labels: AbstractSet[str], resources: AbstractSet[str]) -> Pod:
    """Return the pod without the requirements that cannot be checked without a real cluster.

    The simulated nodes have only the label keys in `labels` and the resources in `resources`. Other node
    selectors, other requests and node affinity are removed. The pod's field `constraints` then lists the node
    labels, node affinity and host ports that were not checked.
    """
    unchecked = [f"the node label {label}" for label in pod.node_selector if label not in labels]
    if required_node_terms(pod.affinity) is not None:
        unchecked.append("node affinity")
    if any(name.startswith(HOST_PORT_PREFIX) for name in pod.requests):
        unchecked.append("host ports")
    return replace(
        pod,
        requests={
            name: amount
            for name, amount in pod.requests.items()
            if name in resources or is_npu_resource(name)
        },
        node_selector={key: value for key, value in pod.node_selector.items() if key in labels},
        affinity={key: value for key, value in pod.affinity.items() if key != "nodeAffinity"},
        constraints=(*pod.constraints, *unchecked),
    )


def _declared_limits(bodies: Sequence[Json]) -> Limits:
    """Return the quotas, queues and volumes that a revision declares.

    A PersistentVolumeClaim is included only if several nodes can mount its volume.
    """
    claims = {Key.of(body): Volume.of(body) for body in bodies if body["kind"] == "PersistentVolumeClaim"}
    volumes = {(key.namespace, key.name): volume for key, volume in claims.items() if volume.is_shared}
    return Limits(volumes=volumes).with_declared(bodies)


def _cluster_from_pools(desired: Desired) -> Cluster:
    nodes = {}
    for pool in desired.pools.values():
        chips = {pool.spec.hardware.resource: pool.spec.chips} if pool.spec.hardware else {}
        for name in pool.spec.node_names:
            labels = pool.node_labels | {HOSTNAME: name, "kubernetes.io/os": "linux"}
            nodes[name] = Node(name, chips, chips | {"pods": _PODS_PER_NODE}, labels=labels)
    policies = desired.policies.values()
    application = Application(
        frozenset(manifest.key for manifest in desired.manifests),
        tuple(desired.pools.values()),
        tuple(policy for policy in policies if isinstance(policy, FaultPolicy)),
        tuple(policy for policy in policies if isinstance(policy, ChipPolicy)),
    )
    reports = {name: DeviceInfo() for name, node in nodes.items() if node.capacity}
    return Cluster(nodes, {DEVICE_PLUGIN.name: reports}, (), {}, {desired.name: application})
