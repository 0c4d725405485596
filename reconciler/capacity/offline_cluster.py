"""A cluster as its NodePools describe it: every chip healthy, and no pod but the repository's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from reconciler.api.documents import Manifest
from reconciler.api.policies import ChipPolicy, FaultPolicy
from reconciler.ascend.chips import is_npu_resource
from reconciler.ascend.device_info import DeviceInfo
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload, revised
from reconciler.capacity.sync_waves import awaited_below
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
from reconciler.scheduling.predicates import required_nodes
from reconciler.state.ledger import Ledger

_PODS = 110  # the kubelet's default


def tenancy_of(
    desired: Desired,
    manifests: Mapping[Key, Manifest],
    changes: Iterable[Change],
    base: Sequence[ProjectedWorkload] = (),
) -> ProjectedCluster:
    cluster = _cluster(desired)
    decision = decide_isolation(cluster, Ledger(), 0)
    if cluster.chip_rules.sender:  # which takes a chip, and leaves its node open
        taints = {node: keys for node, keys in decision.taints.items() if node in cluster.maintained}
        decision = replace(decision, taints=taints, closed_nodes=taints.keys())
    labels = {label for node in cluster.nodes.values() for label in node.labels}
    resources = {name for node in cluster.nodes.values() for name in node.allocatable}

    def known(pod: Pod) -> Pod:
        """Less what no NodePool tells."""
        unknown = [f"the node label {each}" for each in pod.node_selector if each not in labels]
        unknown += ["node affinity"] * (required_nodes(pod.affinity) is not None)
        if any(name.startswith(HOST_PORT_PREFIX) for name in pod.requests):
            unknown.append("host ports")
        return replace(
            pod,
            requests={
                name: amount
                for name, amount in pod.requests.items()
                if name in resources or is_npu_resource(name)
            },
            node_selector={key: value for key, value in pod.node_selector.items() if key in labels},
            affinity={key: value for key, value in pod.affinity.items() if key != "nodeAffinity"},
            constraints=(*pod.constraints, *unknown),
        )

    # What is held back is still in the cluster, as the base has it.
    old, changes = {each.key: each for each in base}, list(changes)
    workloads = [
        replace(each, adapt=known, was=old.get(each.key)) for each in revised(manifests, changes, {})
    ]
    workloads += [
        replace(old[each.key], adapt=known)
        for each in changes
        if each.result != "planned" and each.key in old
    ]
    asked = {name for each in workloads for pod, _ in each.samples for name in pod.npu_resources}
    return ProjectedCluster(
        enforcement.with_taints(cluster, decision.taints),
        decision,
        workloads,
        _limits([each.body for each in manifests.values()]),
        frozenset(asked - resources),
        awaited_below(manifests.values(), changes),
    )


def _limits(bodies: Sequence[Json]) -> Limits:
    """Return the limits that a revision declares. A claim counts as known if many nodes can mount it."""
    claims = {Key.of(body): Volume.of(body) for body in bodies if body["kind"] == "PersistentVolumeClaim"}
    volumes = {
        (key.namespace, key.name): volume for key, volume in claims.items() if volume and volume.is_shared
    }
    return Limits(volumes=volumes).with_declared(bodies)


def _cluster(desired: Desired) -> Cluster:
    nodes = {}
    for pool in desired.pools.values():
        chips = {pool.spec.hardware.resource: pool.spec.chips} if pool.spec.hardware else {}
        for name in pool.spec.node_names:
            labels = pool.node_labels | {HOSTNAME: name, "kubernetes.io/os": "linux"}
            nodes[name] = Node(name, chips, chips | {"pods": _PODS}, labels=labels)
    policies = desired.policies.values()
    scope = Application(
        frozenset(each.key for each in desired.manifests),
        tuple(desired.pools.values()),
        tuple(each for each in policies if isinstance(each, FaultPolicy)),
        tuple(each for each in policies if isinstance(each, ChipPolicy)),
    )
    reports = {name: DeviceInfo() for name, node in nodes.items() if node.capacity}
    return Cluster(nodes, {DEVICE_PLUGIN.name: reports}, (), {}, {desired.name: scope})
