"""Kubernetes' rules for which pod may go on which node."""

from collections.abc import Iterable, Mapping

from reconciler.core.objects import Json, dig
from reconciler.core.pod_spec import REQUIRED_TERMS


def required_nodes(affinity: Json) -> list[Json] | None:
    terms: list[Json] | None = dig(affinity, "nodeAffinity", REQUIRED_TERMS, "nodeSelectorTerms")
    return terms


def has_untolerated_taint(taints: Iterable[Json], tolerations: Iterable[Json]) -> bool:
    return any(
        taint["effect"] in ("NoSchedule", "NoExecute")
        and not any(_tolerates(each, taint) for each in tolerations)
        for taint in taints
    )


def matches_selector(selector: Json | None, labels: Mapping[str, str]) -> bool:
    """An empty label selector matches everything, and a missing one nothing."""
    return (
        selector is not None
        and (selector.get("matchLabels") or {}).items() <= labels.items()
        and all(_holds(each, labels) for each in selector.get("matchExpressions") or [])
    )


def matches_node_affinity(
    name: str, labels: Mapping[str, str], node_selector: Mapping[str, str], affinity: Json
) -> bool:
    """Whether a node meets a pod's selector and its required node affinity."""
    terms = required_nodes(affinity)
    return node_selector.items() <= labels.items() and (
        terms is None or matches_node_terms(name, labels, terms)
    )


def matches_node_terms(name: str, labels: Mapping[str, str], terms: Iterable[Json]) -> bool:
    """Return whether a node matches any of the `nodeSelectorTerms` of a pod or a volume."""
    return any(
        matches_selector(term, labels)
        and all(_holds(requirement, {"metadata.name": name}) for requirement in term.get("matchFields") or [])
        for term in terms
        if term
    )


def anti_affinity_terms(affinity: Json) -> list[Json]:
    """The terms of a pod's required anti-affinity."""
    return list(dig(affinity, "podAntiAffinity", REQUIRED_TERMS) or [])


def _tolerates(toleration: Json, taint: Json) -> bool:
    return (
        toleration.get("effect") in (None, "", taint["effect"])
        and toleration.get("key") in (None, "", taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )


def _holds(expression: Json, labels: Mapping[str, str]) -> bool:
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
