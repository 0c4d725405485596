"""Whether an object works. A kind with no rule here has no health to tell."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from reconciler.spec import objects
from reconciler.spec.objects import GroupKind, Json, Key, condition, dig, is_terminating, items_of


class Health(NamedTuple):
    state: Literal["healthy", "progressing", "failed", "missing"]
    reason: str = ""


def has_rule(kind: GroupKind) -> bool:
    return kind in _RULES


def health_of(live: Json | None) -> Health:
    if live is None:
        return Health("missing", "it is not in the cluster")
    if is_terminating(live):
        return Health("progressing", "it is being deleted")
    return _RULES[Key.of(live).group_kind](live)


def _number(value: Any, *path: str, unset: int = 0) -> int:
    found = dig(value, *path)
    return found if isinstance(found, int) else unset


def _rollout(live: Json, wanted: int, updated: str, available: str, total: str) -> Health:
    def has(field: str) -> int:
        return _number(live, "status", field)

    if has("observedGeneration") < _number(live, "metadata", "generation"):
        return Health("progressing", "its controller has not seen the change yet")
    if has(updated) < wanted or has(total) > wanted:
        return Health("progressing", f"{has(updated)} of {max(wanted, has(total))} pods are up to date")
    return Health(
        "healthy" if has(available) >= wanted else "progressing",
        f"{has(available)} of {wanted} pods are available",
    )


def _deployment(live: Json) -> Health:
    health = _rollout(
        live, _number(live, "spec", "replicas"), "updatedReplicas", "availableReplicas", "replicas"
    )
    seen = dig(live, "status", "observedGeneration") == dig(live, "metadata", "generation")
    if seen and condition(live, "Progressing").get("reason") == "ProgressDeadlineExceeded":
        return Health("failed", f"its rollout is past its deadline: {health.reason}")
    return health


def _daemon_set(live: Json) -> Health:
    wanted = _number(live, "status", "desiredNumberScheduled")
    by_hand = dig(live, "spec", "updateStrategy", "type") == "OnDelete"
    updated = "currentNumberScheduled" if by_hand else "updatedNumberScheduled"
    return _rollout(live, wanted, updated, "numberAvailable", "currentNumberScheduled")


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
    for end in ("Failed", "Succeeded"):
        if (found := condition(live, end)).get("status") == "True":
            return Health(
                "failed" if end == "Failed" else "healthy",
                ": ".join(filter(None, (end, found.get("message")))),
            )
    if not (seen := dig(live, "status", "replicaStatuses")):
        return Health("progressing", "the Operator has made no pods; its Events say why, if it runs")
    wanted = {
        role: _number(spec, "replicas", unset=1)
        for role, spec in (dig(live, "spec", "replicaSpecs") or {}).items()
    }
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
    objects.VCJOB: _vcjob,
    objects.ACJOB: _acjob,
    objects.QUEUE: _queue,
}
