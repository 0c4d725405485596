"""What each kind of workload does when one of its pods is evicted."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from reconciler.ascend import labels as vendor
from reconciler.core import well_known
from reconciler.core.objects import (
    ACJOB,
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    LEADER_WORKER_SET,
    NODE,
    REPLICA_SET,
    STATEFUL_SET,
    VCJOB,
    Json,
    Key,
    annotations_of,
    condition,
    dig,
    is_terminating,
    items_of,
    labels_of,
)
from reconciler.workloads.owner import Owner, controller_of

KNOWN = (DEPLOYMENT, REPLICA_SET, STATEFUL_SET, JOB, VCJOB, ACJOB, LEADER_WORKER_SET)
REUSE_NAMES = (STATEFUL_SET, VCJOB, ACJOB, LEADER_WORKER_SET)
NODE_BOUND = (DAEMON_SET, NODE)

LWS_NAME, LWS_GROUP = (f"leaderworkerset.sigs.k8s.io/{label}" for label in ("name", "group-index"))

_SIGNAL_EXITS = {137, 143}


@dataclass(frozen=True)
class Retries:
    """What a job may spend before it fails. An eviction is charged like any other loss of a pod."""

    field: str
    limit: int
    spent: int | None  # None where only its pods show it
    per_pod: bool = False  # or else one for a wave
    free_if_evicted: bool = False


@dataclass(frozen=True)
class Workload:
    key: Key
    uid: str
    api_version: str = ""
    owner: Owner | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    fault_scheduling: str | None = None  # our annotation
    replicas: int = 0  # the pods that it wants running now
    observed: bool = True  # False where only a pod's reference to it is known
    as_one: bool = False  # its pods work as one
    restarts_itself: bool = False  # it ends all its pods when it loses one
    retries: Retries | None = None
    version: int = 0  # a vcjob's; it rises with each restart
    hazard: str = ""  # why an eviction would end it

    @classmethod
    def of(cls, body: Json) -> Self:
        workload = cls(
            key=Key.of(body),
            uid=body["metadata"]["uid"],
            api_version=body["apiVersion"],
            owner=controller_of(body),
            labels=labels_of(body),
            fault_scheduling=annotations_of(body).get(well_known.FAULT_SCHEDULING),
            replicas=_number(dig(body, "spec", "replicas")),
            as_one=vendor.RING_CONTROLLER in labels_of(body),  # its pods share a RankTable
        )
        if details := _DETAILS.get(workload.key.group_kind):
            shared = workload.as_one
            workload = replace(workload, **details(body, body.get("spec") or {}, body.get("status") or {}))
            workload = replace(workload, as_one=shared or workload.as_one)
        return replace(workload, replicas=0) if is_terminating(body) else workload

    def __str__(self) -> str:
        return f"{self.key.kind}/{self.key.name}"


def _job(body: Json, spec: Json, status: Json) -> Json:
    ended = spec.get("suspend") or any(
        condition(body, each).get("status") == "True" for each in ("Complete", "Failed")
    )
    wanted = spec.get("parallelism", 1)
    if spec.get("completions") is not None:
        wanted = min(wanted, spec["completions"] - status.get("succeeded", 0))
    rules = dig(spec, "podFailurePolicy", "rules") or []
    decisive: Json = next((rule for rule in rules if _matches_eviction(rule)), {})
    action = decisive.get("action", "")
    free = action == "Ignore" and bool(decisive.get("onPodConditions"))
    if spec.get("backoffLimitPerIndex") is None:
        failed = status.get("failed", 0) + len(dig(status, "uncountedTerminatedPods", "failed") or [])
        retries = Retries("backoffLimit", spec.get("backoffLimit", 6), failed, True, free)
    else:
        retries = Retries("backoffLimitPerIndex", spec["backoffLimitPerIndex"], None, False, free)
    return {
        "replicas": 0 if ended else wanted,
        # Indexed pods with a subdomain address each other.
        "as_one": spec.get("completionMode") == "Indexed"
        and bool(dig(spec, "template", "spec", "subdomain")),
        "retries": retries,
        "hazard": f"its podFailurePolicy answers an eviction with {action}"
        if action.startswith("Fail")
        else "",
    }


def _matches_eviction(rule: Json) -> bool:
    if codes := rule.get("onExitCodes"):
        listed = set(codes["values"])
        return bool(_SIGNAL_EXITS & listed if codes["operator"] == "In" else _SIGNAL_EXITS - listed)
    return any(each["type"] == "DisruptionTarget" for each in rule.get("onPodConditions") or [])


def _vcjob(body: Json, spec: Json, status: Json) -> Json:
    tasks = _mappings(spec.get("tasks"))
    total = sum(_number(task.get("replicas")) for task in tasks)

    def actions(event: str) -> set[str]:
        """For each task, the first policy that names the event."""
        chains = ([*_mappings(task.get("policies")), *_mappings(spec.get("policies"))] for task in tasks)
        return {
            next((str(each.get("action")) for each in chain if _answers(each, event)), "") for chain in chains
        }

    # A kubelet marks a pod Failed as it stops it, so that event comes too.
    answers = actions("PodEvicted") | actions("PodFailed")
    fatal = sorted(answers & {"AbortJob", "TerminateJob", "CompleteJob"})
    retries = Retries("maxRetry", _number(spec.get("maxRetry")), _number(status.get("retryCount")))
    ended = dig(status, "state", "phase") in ("Completed", "Failed", "Terminated", "Aborted")
    return {
        "replicas": 0 if ended else total - _number(status.get("succeeded")),
        "as_one": _number(spec.get("minAvailable")) > 1,
        "version": _number(status.get("version")),
        "restarts_itself": actions("PodEvicted") == {"RestartJob"},
        "retries": retries if "RestartJob" in answers else None,
        "hazard": f"its policies answer an eviction with {fatal[0]}" if fatal else "",
    }


def _answers(policy: Json, event: str) -> bool:
    events = policy.get("events") if isinstance(policy.get("events"), list) else []
    named = any(each in (event, "*") for each in (policy.get("event"), *(events or [])))
    return named or (event == "PodFailed" and _number(policy.get("exitCode")) in _SIGNAL_EXITS)


def _acjob(body: Json, spec: Json, status: Json) -> Json:
    roles = spec.get("replicaSpecs")
    total = sum(
        _number(role.get("replicas", 1))
        for role in _mappings(list(roles.values()) if isinstance(roles, dict) else [])
    )
    limit = dig(spec, "runPolicy", "backoffLimit")
    if limit is None and (label := labels_of(body).get(vendor.RETRY_TIMES, "")).isdecimal():
        limit = int(label)
    ended = any(condition(body, each).get("status") == "True" for each in ("Succeeded", "Failed"))
    return {
        "replicas": 0 if ended else total,
        "as_one": True,
        "retries": Retries("backoffLimit", limit, None) if _number(limit) > 0 else None,  # 0 means no limit
    }


def _leader_worker_set(body: Json, spec: Json, status: Json) -> Json:
    return {
        "replicas": _number(spec.get("replicas", 1))
        * (_number(dig(spec, "leaderWorkerTemplate", "size")) or 1)
    }


# A CRD may let anything through, and one odd object must not stop all fault handling.
def _number(value: Any) -> int:
    return value if isinstance(value, int) else 0


def _mappings(value: Any) -> list[Json]:
    return [each for _, each in items_of(value)]


_DETAILS = {JOB: _job, VCJOB: _vcjob, ACJOB: _acjob, LEADER_WORKER_SET: _leader_worker_set}
