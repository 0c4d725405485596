"""The health of an object, and helpers that read it from the object's status."""

from typing import Literal, NamedTuple

from reconciler.core.objects import Json, Key, condition, dig


class Health(NamedTuple):
    """The health of an object: a state such as `healthy` or `failed`, and a text that gives the reason."""

    state: Literal["healthy", "suspended", "progressing", "failed", "missing", "unknown"]
    reason: str = ""

    @property
    def is_ok(self) -> bool:
        """Whether the object is known to be in the state that git asks for."""
        return self.state in ("healthy", "suspended")

    @property
    def is_settled(self) -> bool:
        """Whether a sync can stop waiting for the object."""
        return self.is_ok or self.state == "unknown"


class ObjectHealth(NamedTuple):
    """The health of one object, with the object's identity."""

    api_version: str
    key: Key
    health: Health


HEALTHY = Health("healthy")
NOT_OBSERVED = Health("progressing", "the object's controller has not observed the latest change yet")


def number_at(body: object, *path: str, default: int = 0) -> int:
    """Return the integer at `path` in an object, or `default` if there is no integer there.

    The type is checked, because a custom resource can have any value in any field.
    """
    value = dig(body, *path)
    return value if type(value) is int else default


def is_condition_true(live: Json, condition_type: str) -> bool:
    """Return whether the object has this status condition with the status `True`."""
    return condition(live, condition_type).get("status") == "True"


def condition_message(live: Json, condition_type: str) -> str:
    """Return the message of a status condition, as text to show to the user.

    If the condition has no message, return its reason. If it has no reason either, return its type.
    """
    found = condition(live, condition_type)
    return str(found.get("message") or found.get("reason") or condition_type)


def health_by_condition(live: Json, condition_type: str, *, if_absent: Health = HEALTHY) -> Health:
    """Return the health that one status condition shows.

    The result is `healthy` if the condition is true, `progressing` if the condition is not true, and
    `if_absent` if the object does not have the condition.
    """
    if not condition(live, condition_type):
        return if_absent
    if is_condition_true(live, condition_type):
        return HEALTHY
    return Health("progressing", condition_message(live, condition_type))


def workload_health(live: Json, condition_type: str, *, if_absent: Health = NOT_OBSERVED) -> Health:
    """Return the health that one status condition of a workload shows.

    The result always has a reason, because a summary of health counts only the objects that have one.
    """
    if not condition(live, condition_type):
        return if_absent
    state: Literal["healthy", "progressing"] = (
        "healthy" if is_condition_true(live, condition_type) else "progressing"
    )
    return Health(state, condition_message(live, condition_type))


def rollout_health(
    live: Json,
    wanted: int,
    *,
    updated: str,
    available: str,
    total: str = "replicas",
    not_updated: int = 0,
    unit: str = "pods",
) -> Health:
    """Return the health of a workload whose status counts its updated and available pods.

    `updated`, `available` and `total` name fields of the status. `not_updated` is the number of pods that the
    update strategy leaves at the old version. `unit` names what the status counts, if that is not pods.
    """
    if not number_at(live, "status", "observedGeneration"):
        return NOT_OBSERVED
    updated_pods = number_at(live, "status", updated)
    available_pods = number_at(live, "status", available)
    all_pods = number_at(live, "status", total)
    if updated_pods < wanted - not_updated or all_pods > wanted:
        return Health("progressing", f"{updated_pods} of {max(wanted, all_pods)} {unit} are up to date")
    reason = f"{available_pods} of {wanted} {unit} are available"
    return Health("healthy" if available_pods >= wanted else "progressing", reason)
