"""Whether an object works, by its status."""

from collections.abc import Callable, Mapping
from typing import Any

from reconciler.core import objects
from reconciler.core.objects import GroupKind, Json, Key, condition, dig, is_terminating, items_of
from reconciler.workloads.declared import npus_of
from reconciler.workloads.health import Health

CLAIM: GroupKind = ("", "PersistentVolumeClaim")
_HEALTHY = Health("healthy")
_WITHOUT_STATUS = {
    "": ("ConfigMap", "Secret", "ServiceAccount", "LimitRange", "Endpoints", "PodTemplate"),
    "networking.k8s.io": ("NetworkPolicy", "IngressClass"),
}
_GROUPS_WITHOUT_STATUS = (
    "rbac.authorization.k8s.io",
    "scheduling.k8s.io",
    "node.k8s.io",
    "storage.k8s.io",
    "discovery.k8s.io",
)
_STUCK = (
    "CrashLoopBackOff",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "CreateContainerConfigError",
)


def has_health(kind: GroupKind) -> bool:
    return kind[0] not in _GROUPS_WITHOUT_STATUS and kind[1] not in _WITHOUT_STATUS.get(kind[0], ())


def health_of(live: Json | None) -> Health:
    if live is None:
        return Health("missing", "it is not in the cluster")
    if is_terminating(live):
        return Health("progressing", "it is being deleted")
    seen = dig(live, "status", "observedGeneration")
    if isinstance(seen, int) and seen < _number(live, "metadata", "generation"):
        return _UNSEEN
    for name, state in (("Stalled", "failed"), ("Reconciling", "progressing")):
        if _holds(live, name):
            return Health("failed" if state == "failed" else "progressing", _told(live, name))
    return _RULES.get(Key.of(live).group_kind, _by_readiness)(live)


def outcome_of(hook: Json | None) -> Health:
    """A hook that runs to an end is healthy only once it has."""
    health = health_of(hook)
    runs = hook is not None and Key.of(hook).group_kind in (
        objects.POD,
        objects.JOB,
        objects.VCJOB,
        objects.ACJOB,
    )
    return (
        health._replace(state="progressing")
        if runs and health.state == "healthy" and health.reason not in _ENDS
        else health
    )


_UNSEEN = Health("progressing", "its controller has not seen the change yet")
_ENDS = ("Succeeded", "Completed", "Complete")


def _number(value: Any, *path: str, unset: int = 0) -> int:
    found = dig(value, *path)
    return found if isinstance(found, int) else unset


def _holds(live: Json, name: str) -> bool:
    return condition(live, name).get("status") == "True"


def _told(live: Json, name: str) -> str:
    found = condition(live, name)
    return str(found.get("message") or found.get("reason") or name)


def _by_readiness(live: Json, name: str = "Ready") -> Health:
    return (
        Health("progressing", _told(live, name))
        if condition(live, name) and not _holds(live, name)
        else _HEALTHY
    )


def _rollout(live: Json, wanted: int, updated: str, available: str, total: str, spared: int = 0) -> Health:
    """`spared` pods are not meant to be updated."""

    def has(field: str) -> int:
        return _number(live, "status", field)

    if not has("observedGeneration"):
        return _UNSEEN
    if has(updated) < wanted - spared or has(total) > wanted:
        return Health("progressing", f"{has(updated)} of {max(wanted, has(total))} pods are up to date")
    return Health(
        "healthy" if has(available) >= wanted else "progressing",
        f"{has(available)} of {wanted} pods are available",
    )


def _deployment(live: Json) -> Health:
    health = _rollout(
        live, _number(live, "spec", "replicas"), "updatedReplicas", "availableReplicas", "replicas"
    )
    if (
        condition(live, "Progressing").get("reason") == "ProgressDeadlineExceeded"
        and health.state != "healthy"
    ):
        return Health("failed", f"its rollout is past its deadline: {health.reason}")
    return Health("suspended", "its rollout is paused") if dig(live, "spec", "paused") else health


def _daemon_set(live: Json) -> Health:
    wanted = _number(live, "status", "desiredNumberScheduled")
    spared = wanted if dig(live, "spec", "updateStrategy", "type") == "OnDelete" else 0
    return _rollout(
        live, wanted, "updatedNumberScheduled", "numberAvailable", "currentNumberScheduled", spared
    )


def _stateful_set(live: Json) -> Health:
    wanted, strategy = _number(live, "spec", "replicas"), dig(live, "spec", "updateStrategy")
    spared = (
        wanted if dig(strategy, "type") == "OnDelete" else _number(strategy, "rollingUpdate", "partition")
    )
    return _rollout(live, wanted, "updatedReplicas", "readyReplicas", "replicas", spared)


def _replica_set(live: Json) -> Health:
    if _holds(live, "ReplicaFailure"):
        return Health("progressing", _told(live, "ReplicaFailure"))
    return _rollout(
        live, _number(live, "spec", "replicas"), "fullyLabeledReplicas", "availableReplicas", "replicas"
    )


def _job(live: Json) -> Health:
    if _holds(live, "Failed") or _holds(live, "Complete"):
        return (
            Health("failed", _told(live, "Failed"))
            if _holds(live, "Failed")
            else Health("healthy", "Complete")
        )
    if dig(live, "spec", "suspend"):
        return Health("suspended", "it is suspended")
    # One that trains runs for days, and no sync can wait for that.
    trains = any(map(npus_of, objects.containers_of(dig(live, "spec", "template", "spec"))))
    ready = _number(live, "status", "ready")
    running = trains and 0 < ready >= _number(live, "status", "active")
    return (
        Health("healthy", f"{ready} pods run") if running else Health("progressing", "it has not completed")
    )


def _pod(live: Json) -> Health:
    phase = dig(live, "status", "phase") or "Pending"
    if phase in ("Succeeded", "Failed"):
        return Health("healthy" if phase == "Succeeded" else "failed", phase)
    statuses = (
        each
        for field in ("initContainerStatuses", "containerStatuses")
        for _, each in items_of(dig(live, "status", field))
    )
    if stuck := next(
        (why for each in statuses if (why := dig(each, "state", "waiting", "reason")) in _STUCK), None
    ):
        return Health("failed", stuck)
    if condition(live, "PodScheduled").get("status") == "False":  # an autoscaler or a move may yet make room
        return Health("progressing", _told(live, "PodScheduled"))
    return (
        Health("healthy", phase)
        if _holds(live, "Ready")
        else Health("progressing", f"{phase}, and not Ready")
    )


def _by_phase(*good: str) -> Callable[[Json], Health]:
    def rule(live: Json) -> Health:
        phase = dig(live, "status", "phase") or "Pending"
        return Health(
            "healthy" if phase in good else "failed" if phase in ("Lost", "Failed") else "progressing", phase
        )

    return rule


def _addressed(live: Json) -> Health:
    exposed = live["kind"] == "Ingress" or dig(live, "spec", "type") == "LoadBalancer"
    return (
        Health("progressing", "it has no address yet")
        if exposed and not dig(live, "status", "loadBalancer", "ingress")
        else _HEALTHY
    )


def _crd(live: Json) -> Health:
    if condition(live, "NamesAccepted").get("status") == "False":
        return Health("failed", _told(live, "NamesAccepted"))
    return _HEALTHY if _holds(live, "Established") else Health("progressing", "it is not established")


def _vcjob(live: Json) -> Health:
    phase = dig(live, "status", "state", "phase") or "Pending"
    if phase in ("Completed", "Failed", "Terminated", "Aborted"):
        return Health("healthy" if phase == "Completed" else "failed", phase)
    wanted = sum(_number(task, "replicas") for _, task in items_of(dig(live, "spec", "tasks")))
    up = _number(live, "status", "running") + _number(live, "status", "succeeded")
    return Health(
        "healthy" if phase == "Running" and up >= wanted else "progressing",
        f"{phase}, with {up} of {wanted} pods",
    )


def _acjob(live: Json) -> Health:
    """Its `Running` condition needs only one pod."""
    if _holds(live, "Failed") or _holds(live, "Succeeded"):
        return (
            Health("failed", _told(live, "Failed"))
            if _holds(live, "Failed")
            else Health("healthy", "Succeeded")
        )
    if not (seen := dig(live, "status", "replicaStatuses")):
        return Health("progressing", "the Operator has made no pods; its Events say why, if it runs")
    roles = (dig(live, "spec", "replicaSpecs") or {}).items()
    wanted = {role: _number(spec, "replicas", unset=1) for role, spec in roles}
    up = sum(
        min(number, _number(seen, role, "active") + _number(seen, role, "succeeded"))
        for role, number in wanted.items()
    )
    return Health(
        "healthy" if up == sum(wanted.values()) else "progressing", f"{up} of {sum(wanted.values())} pods run"
    )


def _queue(live: Json) -> Health:
    state = dig(live, "status", "state")
    if state in ("Closed", "Closing"):
        return Health("failed", f"{state}, so it takes no jobs")
    return Health("healthy", state) if state == "Open" else Health("progressing", "Volcano has not opened it")


_RULES: Mapping[GroupKind, Callable[[Json], Health]] = {
    objects.DEPLOYMENT: _deployment,
    objects.DAEMON_SET: _daemon_set,
    objects.STATEFUL_SET: _stateful_set,
    objects.REPLICA_SET: _replica_set,
    ("", "ReplicationController"): _replica_set,
    objects.JOB: _job,
    objects.POD: _pod,
    CLAIM: _by_phase("Bound"),
    ("", "PersistentVolume"): _by_phase("Available", "Bound", "Released"),
    objects.NAMESPACE: _by_phase("Active"),
    ("", "Service"): _addressed,
    ("networking.k8s.io", "Ingress"): _addressed,
    objects.CRD: _crd,
    ("apiregistration.k8s.io", "APIService"): lambda live: _by_readiness(live, "Available"),
    objects.VCJOB: _vcjob,
    objects.ACJOB: _acjob,
    objects.QUEUE: _queue,
    objects.LEADER_WORKER_SET: lambda live: (
        _by_readiness(live, "Available") if live.get("status") else _UNSEEN
    ),
}
