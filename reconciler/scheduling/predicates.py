"""Kubernetes' checks of whether a pod is allowed on a node: selectors, affinity and taints."""

from collections.abc import Iterable, Mapping

from reconciler.core.objects import Json, dig
from reconciler.core.pod_spec import REQUIRED_TERMS


def required_node_terms(affinity: Json) -> list[Json] | None:
    """Return the terms of a pod's required node affinity, or None if the pod has no such affinity."""
    terms: list[Json] | None = dig(affinity, "nodeAffinity", REQUIRED_TERMS, "nodeSelectorTerms")
    return terms


def has_untolerated_taint(taints: Iterable[Json], tolerations: Iterable[Json]) -> bool:
    """Return whether any of a node's taints keeps a pod with these tolerations from being scheduled there."""
    return any(
        taint["effect"] in ("NoSchedule", "NoExecute")
        and not any(_tolerates(toleration, taint) for toleration in tolerations)
        for taint in taints
    )


def matches_selector(selector: Json | None, labels: Mapping[str, str]) -> bool:
    """Return whether labels match a label selector.

    An empty selector matches any labels. If `selector` is None, the result is False.
    """
    return (
        selector is not None
        and (selector.get("matchLabels") or {}).items() <= labels.items()
        and all(
            _matches_expression(expression, labels) for expression in selector.get("matchExpressions") or []
        )
    )


def matches_node_affinity(
    name: str, labels: Mapping[str, str], node_selector: Mapping[str, str], affinity: Json
) -> bool:
    """Return whether a node matches both the node selector and the required node affinity of a pod."""
    terms = required_node_terms(affinity) if affinity else None
    return node_selector.items() <= labels.items() and (
        terms is None or matches_node_terms(name, labels, terms)
    )


def matches_node_terms(name: str, labels: Mapping[str, str], terms: Iterable[Json]) -> bool:
    """Return whether a node matches any of the `nodeSelectorTerms` of a pod or a volume."""
    return any(
        matches_selector(term, labels)
        and all(
            _matches_expression(requirement, {"metadata.name": name})
            for requirement in term.get("matchFields") or []
        )
        for term in terms
        if term
    )


def anti_affinity_terms(affinity: Json) -> list[Json]:
    """Return the terms of a pod's required anti-affinity."""
    return list(dig(affinity, "podAntiAffinity", REQUIRED_TERMS) or [])


def _tolerates(toleration: Json, taint: Json) -> bool:
    return (
        toleration.get("effect") in (None, "", taint["effect"])
        and toleration.get("key") in (None, "", taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )


def _matches_expression(expression: Json, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(expression["key"]), expression.get("values") or []
    match expression["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" as operator if value and value.isdecimal() and values[0].isdecimal():
            return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])
    return False
