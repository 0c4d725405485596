"""Checks required pod anti-affinity, which keeps certain pods from sharing a node or a zone."""

from collections.abc import Iterable, Mapping

from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.core.objects import Json, dig
from reconciler.scheduling.predicates import anti_affinity_terms, matches_selector

HOSTNAME = "kubernetes.io/hostname"


def conflict_keys(pod: Pod, other: Pod) -> set[str]:
    """Return the `topologyKey` of each anti-affinity term that keeps these two pods apart.

    The terms of both pods are checked.
    """
    return {term["topologyKey"] for term in (*_matching_terms(pod, other), *_matching_terms(other, pod))}


def has_zone_anti_affinity(pod: Pod) -> bool:
    """Return whether a pod has required anti-affinity for a larger domain than one node, such as a zone."""
    return any(term["topologyKey"] != HOSTNAME for term in anti_affinity_terms(pod.affinity))


def excluded_domains(
    pod: Pod, others: Iterable[Pod], nodes: Mapping[str, Node]
) -> frozenset[tuple[str, str]]:
    """Return the topology domains, such as zones, that anti-affinity with `others` forbids for `pod`.

    Each domain is the key and the value of a node label. Hostnames are left out, because `NodeCapacity`
    checks anti-affinity within one node.
    """
    return frozenset(
        (key, nodes[other.node].labels[key])
        for other in others
        if other.node in nodes
        for key in conflict_keys(pod, other) - {HOSTNAME}
        if key in nodes[other.node].labels
    )


def selector_label_keys(pods: Iterable[Pod]) -> frozenset[str] | None:
    """Return the label keys that the anti-affinity selectors of these pods use.

    Return None if no pod has required anti-affinity.
    """
    selectors = [term.get("labelSelector") for pod in pods for term in anti_affinity_terms(pod.affinity)]
    if not selectors:
        return None
    keys: set[str] = set()
    for selector in selectors:
        keys.update(dig(selector, "matchLabels") or ())
        keys.update(expression["key"] for expression in dig(selector, "matchExpressions") or ())
    return frozenset(keys)


def _matching_terms(pod: Pod, other: Pod) -> list[Json]:
    """Return the anti-affinity terms of `pod` that select the pod `other`.

    Namespaces' labels are not known, so a term with a namespaceSelector is taken to match every namespace.
    """
    return [
        term
        for term in anti_affinity_terms(pod.affinity)
        if matches_selector(term.get("labelSelector"), other.labels)
        and ("namespaceSelector" in term or other.namespace in (term.get("namespaces") or [pod.namespace]))
    ]
