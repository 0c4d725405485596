"""Reads resource requests, volume claims and scheduling constraints from a pod spec."""

from collections import Counter
from collections.abc import Callable, Iterator

from reconciler.core.objects import Json, containers_of, dig, items_of, text_of
from reconciler.core.quantities import amounts

RUNTIME_CLASS = "runtime class"
SCHEDULING_GATES = "scheduling gates"
HOST_PORT_PREFIX = "host port "
WHOLE_PORT = 2**20  # the amount of each host port that a node has; more than the node has addresses
REQUIRED_TERMS = "requiredDuringSchedulingIgnoredDuringExecution"


def requests_of(pod_spec: Json) -> dict[str, int]:
    """Return the total resources that a pod requests from its node.

    The result includes `pods: 1`, because each node also has a maximum number of pods.
    """
    total = _total_of_containers(pod_spec, _container_requests)
    total["pods"] += 1
    if of_pod := pod_spec.get("resources"):  # its requests replace those of the containers
        limits, requests = (amounts(text_of(dig(of_pod, field))) for field in ("limits", "requests"))
        total = +Counter({**limits, **total, **requests})
    total.update(amounts(text_of(pod_spec.get("overhead"))))
    return dict(total)


def limits_of(pod_spec: Json) -> dict[str, int]:
    """Return the total limits of a pod, as a ResourceQuota counts them."""
    total = dict(_total_of_containers(pod_spec, _limits_in)) | dict(_limits_in(pod_spec))
    overhead = amounts(text_of(pod_spec.get("overhead")))
    return {name: amount + overhead.get(name, 0) for name, amount in total.items()}


def _total_of_containers(pod_spec: Json, amounts_of: Callable[[Json], Counter[str]]) -> Counter[str]:
    """Return the most of each resource that a pod's containers have at one time."""
    total, during_init = Counter[str](), Counter[str]()
    for container in pod_spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            total += amounts_of(container)
        else:  # it runs beside only the sidecars that are listed before it
            during_init |= total + amounts_of(container)
    for container in containers_of(pod_spec):
        total += amounts_of(container)
    return total | during_init if during_init else total


def _limits_in(holder: Json) -> Counter[str]:
    return Counter(amounts(text_of(dig(holder, "resources", "limits"))))


def _container_requests(container: Json) -> Counter[str]:
    """Return a container's requests. A missing request defaults to the limit, as on the API server."""
    limits = text_of(dig(container, "resources", "limits"))
    requests = text_of(dig(container, "resources", "requests"))
    return Counter(amounts(limits | requests))


def host_port_requests(pod_spec: Json) -> dict[str, int]:
    """Return the pod's host ports in the form of resource requests.

    Each pair of port number and protocol counts as a resource, so the fit check finds a port conflict in the
    same way as a lack of CPU or memory. A port for all addresses takes the whole resource. A port with a
    `hostIP` takes one unit of it, and the whole of a second resource for that address.
    """
    requests: dict[str, int] = {}
    for number, port in _host_ports(pod_spec):
        name = f"{HOST_PORT_PREFIX}{number}/{port.get('protocol') or 'TCP'}"
        if port.get("hostIP") in (None, "", "0.0.0.0"):
            requests[name] = WHOLE_PORT
        else:
            requests.setdefault(name, 1)
            requests[f"{name} on {port['hostIP']}"] = WHOLE_PORT
    return requests


def _host_ports(pod_spec: Json) -> Iterator[tuple[object, Json]]:
    """Yield the host port number and the `ports` entry of each container port that uses a host port."""
    sidecars = (
        init for _, init in items_of(pod_spec.get("initContainers")) if init.get("restartPolicy") == "Always"
    )
    for container in (*containers_of(pod_spec), *sidecars):
        for _, port in items_of(container.get("ports")):
            if number := port.get("hostPort") or (pod_spec.get("hostNetwork") and port.get("containerPort")):
                yield number, port


def other_constraints(pod_spec: Json) -> tuple[str, ...]:
    """Return the names of the pod's scheduling constraints that the reconciler's fit check does not cover."""
    volumes = (volume for _, volume in items_of(pod_spec.get("volumes")))
    found = {
        SCHEDULING_GATES: pod_spec.get("schedulingGates"),
        "resource claims": pod_spec.get("resourceClaims"),
        "ephemeral volumes": any("ephemeral" in volume for volume in volumes),
        RUNTIME_CLASS: pod_spec.get("runtimeClassName") not in (None, "", "ascend"),
    }
    return tuple(name for name, is_present in found.items() if is_present)


def spread_constraints_of(pod_spec: Json) -> tuple[Json, ...]:
    """Return the pod's topology spread constraints that have `whenUnsatisfiable: DoNotSchedule`."""
    constraints = (constraint for _, constraint in items_of(pod_spec.get("topologySpreadConstraints")))
    return tuple(
        constraint for constraint in constraints if constraint.get("whenUnsatisfiable") == "DoNotSchedule"
    )


def claims_of(pod_spec: Json) -> tuple[str, ...]:
    """Return the names of the PersistentVolumeClaims that a pod mounts."""
    names = (
        dig(volume, "persistentVolumeClaim", "claimName") for _, volume in items_of(pod_spec.get("volumes"))
    )
    return tuple(str(name) for name in names if name)
