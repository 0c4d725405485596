"""Kubernetes' rules for which pod may go on which node."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

from reconciler.spec.objects import QUEUE, Json, Key, containers_of, dig, items_of, text_of, texts_in

Amounts = Mapping[str, int]  # cpu in thousandths, all else in units

_QUANTITY = re.compile(r"([0-9.]{1,30}(?:[eE][-+]?[0-9]{1,2})?)([numkMGTPE]|[KMGTPE]i)?")
_SCALES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{suffix}i": Fraction(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True)
class Limits:
    """What the cluster has that can keep a pod from starting, whatever room there is."""

    quotas: frozenset[str] = frozenset()  # namespaces
    queues: frozenset[str] = frozenset()  # with a capability
    roaming: frozenset[tuple[str, str]] = frozenset()  # the claims that any node can mount
    unread: bool = False

    @classmethod
    def of(cls, bodies: Sequence[Json], roaming: Iterable[tuple[str, str]]) -> Self:
        quotas = (
            each
            for each in bodies
            if each["kind"] == "ResourceQuota" and any(map(_limits_pods, text_of(dig(each, "spec", "hard"))))
        )
        queues = (
            each
            for each in bodies
            if Key.of(each).group_kind == QUEUE
            and (dig(each, "spec", "capability") or dig(each, "status", "state") in ("Closed", "Closing"))
        )
        return cls(
            frozenset(Key.of(each).namespace for each in quotas),
            frozenset(Key.of(each).name for each in queues),
            frozenset(roaming),
        )


def _limits_pods(name: str) -> bool:
    return name in ("cpu", "memory", "pods", "count/pods") or (
        name.startswith(("requests.", "limits.")) and name != "requests.storage"
    )


def is_shared(volume_spec: Any) -> bool:
    """Whether any number of nodes can mount a volume, or a claim."""
    return not dig(volume_spec, "nodeAffinity") and any(
        each.endswith("Many") for each in texts_in(dig(volume_spec, "accessModes"))
    )


def required_nodes(affinity: Json) -> list[Json] | None:
    terms: list[Json] | None = dig(affinity, "nodeAffinity", _REQUIRED, "nodeSelectorTerms")
    return terms


def amounts(quantities: Mapping[str, str] | None) -> dict[str, int]:
    """Of quantities that the API server has accepted."""
    parsed = {}
    for name, text in (quantities or {}).items():
        if text.isdecimal():
            parsed[name] = int(text) * (1000 if name == "cpu" else 1)
        elif match := _QUANTITY.fullmatch(text):
            parsed[name] = int(Fraction(match[1]) * _SCALES[match[2] or ""] * (1000 if name == "cpu" else 1))
    return parsed


def requests_of(pod_spec: Json) -> dict[str, int]:
    def of(container: Json) -> Counter[str]:
        """In a template the server has not yet filled requests in from limits."""
        limits, requests = (text_of(dig(container, "resources", each)) for each in ("limits", "requests"))
        return Counter(amounts(limits | requests))

    inits = pod_spec.get("initContainers") or []
    sidecars = [each for each in inits if each.get("restartPolicy") == "Always"]
    total = sum(map(of, [*containers_of(pod_spec), *sidecars]), Counter({"pods": 1}))
    for container in inits:
        total |= of(container)
    return dict(total)


def repels(taints: Iterable[Json], tolerations: Iterable[Json]) -> bool:
    return any(
        taint["effect"] in ("NoSchedule", "NoExecute")
        and not any(_tolerates(each, taint) for each in tolerations)
        for taint in taints
    )


def selects(selector: Json | None, labels: Mapping[str, str]) -> bool:
    """An empty label selector matches everything, and a missing one nothing."""
    return (
        selector is not None
        and (selector.get("matchLabels") or {}).items() <= labels.items()
        and all(_holds(each, labels) for each in selector.get("matchExpressions") or [])
    )


def attracts(name: str, labels: Mapping[str, str], node_selector: Mapping[str, str], affinity: Json) -> bool:
    """Whether a node meets a pod's selector and its required node affinity."""
    terms = required_nodes(affinity)
    return node_selector.items() <= labels.items() and (
        terms is None
        or any(
            selects(term, labels)
            and all(_holds(each, {"metadata.name": name}) for each in term.get("matchFields") or [])
            for term in terms
            if term
        )
    )


def shunned(affinity: Json) -> list[Json]:
    """The terms of a pod's required anti-affinity."""
    return list(dig(affinity, "podAntiAffinity", _REQUIRED) or [])


def other_constraints(pod_spec: Json) -> tuple[str, ...]:
    """What else narrows a pod's nodes. Nothing here works these out."""
    ports = (port for each in containers_of(pod_spec) for _, port in items_of(each.get("ports")))
    spreads = (
        each.get("whenUnsatisfiable") for _, each in items_of(pod_spec.get("topologySpreadConstraints"))
    )
    volumes = (each for _, each in items_of(pod_spec.get("volumes")))
    found = {
        "pod affinity": dig(pod_spec, "affinity", "podAffinity", _REQUIRED),
        "topology spread": "DoNotSchedule" in spreads,
        "host ports": any(port.get("hostPort") or pod_spec.get("hostNetwork") for port in ports),
        "scheduling gates": pod_spec.get("schedulingGates"),
        "resource claims": pod_spec.get("resourceClaims") or any("ephemeral" in each for each in volumes),
        "runtime class": pod_spec.get("runtimeClassName") not in (None, "", "ascend"),
    }
    return tuple(name for name, given in found.items() if given)


def claims_of(pod_spec: Json) -> tuple[str, ...]:
    names = (dig(each, "persistentVolumeClaim", "claimName") for _, each in items_of(pod_spec.get("volumes")))
    return tuple(str(name) for name in names if name)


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
