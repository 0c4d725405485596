"""Reads resource requests, volume claims and scheduling constraints from a pod spec."""

from collections import Counter
from collections.abc import Iterator

from reconciler.core.objects import Json, containers_of, dig, items_of, text_of
from reconciler.core.quantities import amounts

RUNTIME_CLASS = "runtime class"
HOST_PORT_PREFIX = "host port "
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
    total.update(amounts(text_of(pod_spec.get("overhead"))))
    return dict(total)


def host_port_requests(pod_spec: Json) -> dict[str, int]:
    """Return the pod's host ports as resource requests. Every node has one of each such resource."""
    return {
        f"{HOST_PORT_PREFIX}{number}/{port.get('protocol') or 'TCP'}": 1
        for number, port in _host_ports(pod_spec)
    }


def _host_ports(pod_spec: Json) -> Iterator[tuple[object, Json]]:
    """Return each port that takes a port of the node, with that port's number."""
    sidecars = (
        init for _, init in items_of(pod_spec.get("initContainers")) if init.get("restartPolicy") == "Always"
    )
    for container in (*containers_of(pod_spec), *sidecars):
        for _, port in items_of(container.get("ports")):
            if number := port.get("hostPort") or (pod_spec.get("hostNetwork") and port.get("containerPort")):
                yield number, port


def other_constraints(pod_spec: Json) -> tuple[str, ...]:
    """What else narrows a pod's nodes. Nothing here works these out."""
    spreads = (
        each.get("whenUnsatisfiable") for _, each in items_of(pod_spec.get("topologySpreadConstraints"))
    )
    volumes = (each for _, each in items_of(pod_spec.get("volumes")))
    found = {
        "pod affinity": dig(pod_spec, "affinity", "podAffinity", REQUIRED_TERMS),
        "topology spread": "DoNotSchedule" in spreads,
        "host ports with a hostIP": any(
            port.get("hostIP") not in (None, "", "0.0.0.0") for _, port in _host_ports(pod_spec)
        ),
        "scheduling gates": pod_spec.get("schedulingGates"),
        "resource claims": pod_spec.get("resourceClaims") or any("ephemeral" in each for each in volumes),
        RUNTIME_CLASS: pod_spec.get("runtimeClassName") not in (None, "", "ascend"),
    }
    return tuple(name for name, given in found.items() if given)


def claims_of(pod_spec: Json) -> tuple[str, ...]:
    names = (dig(each, "persistentVolumeClaim", "claimName") for _, each in items_of(pod_spec.get("volumes")))
    return tuple(str(name) for name in names if name)
