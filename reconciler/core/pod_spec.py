"""Reads resource requests, volume claims and scheduling constraints from a pod spec."""

from collections import Counter

from reconciler.core.objects import Json, containers_of, dig, items_of, text_of
from reconciler.core.quantities import amounts

REQUIRED_TERMS = "requiredDuringSchedulingIgnoredDuringExecution"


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


def other_constraints(pod_spec: Json) -> tuple[str, ...]:
    """What else narrows a pod's nodes. Nothing here works these out."""
    ports = (port for each in containers_of(pod_spec) for _, port in items_of(each.get("ports")))
    spreads = (
        each.get("whenUnsatisfiable") for _, each in items_of(pod_spec.get("topologySpreadConstraints"))
    )
    volumes = (each for _, each in items_of(pod_spec.get("volumes")))
    found = {
        "pod affinity": dig(pod_spec, "affinity", "podAffinity", REQUIRED_TERMS),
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
