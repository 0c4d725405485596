"""Decides which pods the affinity, the anti-affinity and the spread constraints of a pod select."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from reconciler.cluster.limits import NamespaceLabels
from reconciler.cluster.pods import Pod
from reconciler.core.objects import Json, dig
from reconciler.core.pod_spec import REQUIRED_TERMS
from reconciler.scheduling.predicates import matches_selector
from reconciler.scheduling.selector_index import SelectorIndex

HOSTNAME = "kubernetes.io/hostname"
_NAMESPACE_NAME = "kubernetes.io/metadata.name"  # the API server sets this label on every namespace


class PodSelectors:
    """Evaluates the terms by which the pods of one cluster select each other."""

    def __init__(self, pods: Iterable[Pod] = (), namespaces: NamespaceLabels | None = None) -> None:
        """`pods` must include every pod with anti-affinity. `namespaces` is None if they are unknown."""
        self._namespaces = namespaces
        selecting = [pod for pod in pods if pod.selector_terms]
        # Pods that agree in their namespace and in these labels are selected by the same terms.
        self.label_keys = frozenset(key for pod in selecting for key in label_keys_of(pod.selector_terms))
        # The node labels of the domains that are larger than one node.
        self.topology_keys = {term["topologyKey"] for pod in selecting for term in pod.selector_terms} - {
            HOSTNAME
        }
        self.are_used = bool(selecting)
        self._anti_affinity = SelectorIndex(
            (term.get("labelSelector"), pod.uid) for pod in selecting for term in pod.anti_affinity_terms
        )
        self._undecidable_anti_affinity = [
            (pod, term) for pod in selecting for term in pod.anti_affinity_terms if self._is_undecidable(term)
        ]

    def may_avoid(self, pod: Pod) -> frozenset[str]:
        """Return the UIDs of the pods whose anti-affinity matches the labels of `pod`, in any namespace."""
        return frozenset(self._anti_affinity.matching(pod.own_labels))

    def is_anchor(self, pod: Pod, other: Pod) -> bool:
        """Return whether `other` satisfies the pod affinity of `pod`. One pod has to match all the terms."""
        return bool(pod.affinity_terms) and all(
            self._selects(pod, term, other) for term in pod.affinity_terms
        )

    def conflict_keys(self, pod: Pod, other: Pod) -> set[str]:
        """Return the `topologyKey` of each anti-affinity term, of either pod, that keeps two pods apart."""
        return {
            term["topologyKey"]
            for owner, selected in ((pod, other), (other, pod))
            for term in owner.anti_affinity_terms
            if self._selects(owner, term, selected)
        }

    def are_related(self, pod: Pod, other: Pod) -> bool:
        """Return whether the node of `other` can affect which further nodes accept `pod`."""
        return (
            self.is_anchor(pod, other)
            or any(is_counted(pod, constraint, other) for constraint in pod.spread_constraints)
            or bool(self.conflict_keys(pod, other) - {HOSTNAME})
        )

    def needs_namespace_labels(self, pod: Pod) -> bool:
        """Return whether a pod's nodes depend on labels of namespaces that are unknown."""
        return any(map(self._is_undecidable, (*pod.affinity_terms, *pod.anti_affinity_terms))) or any(
            _matches_labels(owner, term, pod) for owner, term in self._undecidable_anti_affinity
        )

    def _is_undecidable(self, term: Json) -> bool:
        return self._namespaces is None and not {*_keys_in(term.get("namespaceSelector"))} <= {
            _NAMESPACE_NAME
        }

    def _selects(self, pod: Pod, term: Json, other: Pod) -> bool:
        if not _matches_labels(pod, term, other):
            return False
        listed, selector = term.get("namespaces") or (), term.get("namespaceSelector")
        if selector is None:
            return other.namespace in (listed or [pod.namespace])
        labels = {**(self._namespaces or {}).get(other.namespace, {}), _NAMESPACE_NAME: other.namespace}
        return other.namespace in listed or (
            not self._is_undecidable(term) and matches_selector(selector, labels)
        )


def is_counted(pod: Pod, constraint: Json, other: Pod) -> bool:
    """Return whether a topology spread constraint of `pod` includes the pod `other` in its counts."""
    return other.namespace == pod.namespace and _matches_labels(pod, constraint, other)


def label_keys_of(terms: Iterable[Json]) -> Iterator[str]:
    """Yield the keys of the labels by which some affinity terms or spread constraints select pods."""
    for term in terms:
        yield from _keys_in(term.get("labelSelector"))
        yield from term.get("matchLabelKeys") or ()
        yield from term.get("mismatchLabelKeys") or ()


def with_anti_affinity_only(pod: Pod, terms: Iterable[Json], unchecked: Iterable[str]) -> Pod:
    """Return a pod that has no pod affinity and no spread constraints, and only these anti-affinity terms.

    `unchecked` names what makes the rest impossible to check, so that the pod is never said to fit.
    """
    affinity = {**pod.affinity, "podAffinity": {}, "podAntiAffinity": {REQUIRED_TERMS: list(terms)}}
    return replace(pod, affinity=affinity, spread_constraints=(), constraints=(*pod.constraints, *unchecked))


def _matches_labels(pod: Pod, term: Json, other: Pod) -> bool:
    own: Mapping[str, str] = pod.own_labels
    theirs = other.own_labels
    return (
        matches_selector(term.get("labelSelector"), theirs)
        and all(theirs.get(key) == own[key] for key in term.get("matchLabelKeys") or () if key in own)
        and all(theirs.get(key) != own[key] for key in term.get("mismatchLabelKeys") or () if key in own)
    )


def _keys_in(selector: Json | None) -> Iterator[str]:
    yield from dig(selector, "matchLabels") or ()
    yield from (expression["key"] for expression in dig(selector, "matchExpressions") or ())
