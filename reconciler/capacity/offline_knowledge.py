"""Decides which scheduling constraints can be checked from a repository alone, without a cluster."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from reconciler.api.node_pool import NodePool
from reconciler.ascend.chips import is_npu_resource
from reconciler.capacity.projected_workload import ProjectedWorkload
from reconciler.cluster.limits import Limits, Volume
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.core import well_known
from reconciler.core.objects import Json, Key, dig, items_of
from reconciler.core.pod_spec import HOST_PORT_PREFIX
from reconciler.scheduling.pod_selectors import HOSTNAME, PodSelectors, with_anti_affinity_only
from reconciler.scheduling.predicates import required_node_terms


class OfflineKnowledge:
    """What a repository says about its cluster: the nodes of its NodePools, and its own pods."""

    def __init__(
        self, nodes: Collection[Node], pools: Iterable[NodePool], workloads: Sequence[ProjectedWorkload]
    ) -> None:
        self._selector_pools = [pool for pool in pools if pool.spec.node_selector]
        self._node_names = {node.name for node in nodes}
        self.resources = {name for node in nodes for name in node.allocatable}
        self._labels = {label for node in nodes for label in node.labels}
        self._common_labels = {label for label in self._labels if all(label in node.labels for node in nodes)}
        self._workloads = workloads
        self._selectors = PodSelectors()

    def pool_of_unknown_size(self, pod: Pod) -> str:
        """Return the name of a NodePool with a `nodeSelector` on which the pod may get its chips, or ""."""
        if pod.node_selector.get(HOSTNAME) in self._node_names:
            return ""
        for pool in self._selector_pools:
            if pool.spec.chip_resource in pod.npu_resources and pool.may_match(pod.node_selector):
                return pool.metadata.name
        return ""

    def without_unknown_constraints(self, pod: Pod) -> Pod:
        """Return the pod without the requirements that cannot be checked without a real cluster.

        The pod's field `constraints` names what was removed, except for requests such as cpu.
        """
        requests = {
            name: amount
            for name, amount in pod.requests.items()
            if name in self.resources or is_npu_resource(name) or name.startswith(HOST_PORT_PREFIX)
        }
        if self.pool_of_unknown_size(pod):
            # Without its node selector, the pod would seem to need the chips of the other pools.
            constraints = (*pod.constraints, "the number of nodes in its NodePool")
            return replace(pod, requests=requests, constraints=constraints)
        unchecked = [f"the node label {label}" for label in pod.node_selector if label not in self._labels]
        affinity = pod.affinity
        if unknown := self._unknown_labels(required_node_terms(affinity)):
            unchecked.append(f"node affinity for the label {min(unknown)}")
            affinity = {key: value for key, value in affinity.items() if key != "nodeAffinity"}
        # The domains of a spread constraint depend on which nodes the pod selects.
        unknown_terms = list(self._unknown_selector_terms(pod))
        if unknown_terms or (unchecked and pod.spread_constraints):
            pod = with_anti_affinity_only(
                replace(pod, affinity=affinity), pod.anti_affinity_terms, unknown_terms
            )
            affinity = pod.affinity
        return replace(
            pod,
            requests=requests,
            node_selector={key: value for key, value in pod.node_selector.items() if key in self._labels},
            affinity=affinity,
            constraints=(*pod.constraints, *unchecked),
        )

    def limits(self, bodies: Sequence[Json]) -> Limits:
        """Return the quotas, queues and volumes that a revision declares.

        A claim that many nodes can mount is taken to work everywhere, unless it names a declared volume.
        """
        limits = Limits().with_declared(bodies)
        reserved = {volume.reserved_for for volume in limits.volumes_by_name.values()}
        volumes = dict(limits.volumes)
        for body in (body for body in bodies if body["kind"] == "PersistentVolumeClaim"):
            key = Key.of(body)
            claim = key.namespace, key.name
            is_paired = claim in reserved or str(dig(body, "spec", "volumeName")) in limits.volumes_by_name
            if not is_paired and Volume.of(body).is_shared:
                volumes[claim] = Volume(is_shared=True)
        known = {
            claim: volume for claim, volume in volumes.items() if not self._unknown_labels(volume.node_terms)
        }
        return replace(limits, volumes=known)

    def _unknown_labels(self, node_terms: list[Json] | None) -> set[str]:
        """Return the labels in some node selector terms that not every NodePool sets."""
        expressions = (
            item for _, term in items_of(node_terms) for _, item in items_of(term.get("matchExpressions"))
        )
        return {str(expression.get("key")) for expression in expressions} - self._common_labels

    def _unknown_selector_terms(self, pod: Pod) -> Iterator[str]:
        """Yield what keeps a pod's affinity, anti-affinity and spread constraints from being checked."""
        keys = {term["topologyKey"] for term in pod.selector_terms}
        # Another pod's anti-affinity applies to this pod too.
        keys.update(*(self._selectors.conflict_keys(pod, other) for other in self._with_zone_anti_affinity))
        yield from (
            f"the topology key {key}, which not every NodePool sets"
            for key in sorted(keys - self._common_labels)
        )
        if any(
            constraint.get("nodeAffinityPolicy") == "Ignore" or well_known.POOL_LABEL not in pod.node_selector
            for constraint in pod.spread_constraints
        ):
            yield "topology spread over nodes that may be in no NodePool"
        if pod.affinity_terms and not self._selectors.needs_namespace_labels(pod):
            anchors = [other for other in (pod, *self._samples) if self._selectors.is_anchor(pod, other)]
            if not anchors or not all(anchor.uses_npus for anchor in anchors):
                yield "pod affinity to pods that may run outside the NodePools"
        rivals: Iterable[Pod] = self._samples if pod.anti_affinity_terms else self._with_zone_anti_affinity
        if pod.uses_npus and any(
            not other.uses_npus and self._selectors.conflict_keys(pod, other) - {HOSTNAME} for other in rivals
        ):
            yield "anti-affinity with pods that may run outside the NodePools"

    @cached_property
    def _samples(self) -> list[Pod]:
        return [pod for workload in self._workloads for pod, _ in workload.sample_pods]

    @cached_property
    def _with_zone_anti_affinity(self) -> list[Pod]:
        return [
            pod
            for pod in self._samples
            if any(term["topologyKey"] != HOSTNAME for term in pod.anti_affinity_terms)
        ]
