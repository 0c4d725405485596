"""Kubernetes' Deployment."""

from collections.abc import Collection, Iterable

from reconciler.core import resources
from reconciler.core.objects import FieldPath, Json, condition, dig
from reconciler.workloads.health import Health, number_at, rollout_health
from reconciler.workloads.kind import REPLICAS, TEMPLATE, PodSet, WorkloadKind, is_under_any
from reconciler.workloads.updates import RollingUpdate, UpdateState, rolling_limits


class DeploymentKind(WorkloadKind):
    """Describes a Deployment: its pods, its health, and the effects of an edit or an eviction."""

    resource = resources.DEPLOYMENTS
    aliases = ("deploy",)
    immutable_fields = ("selector",)
    can_surge = True

    def pod_sets(self, body: Json) -> Iterable[PodSet]:
        return [PodSet.at(body, TEMPLATE, REPLICAS)]

    def health(self, live: Json) -> Health:
        wanted = number_at(live, *REPLICAS)
        health = rollout_health(live, wanted, updated="updatedReplicas", available="availableReplicas")
        if _is_overdue(live) and health.state != "healthy":
            return Health("failed", f"the rollout has exceeded its progress deadline: {health.reason}")
        return Health("suspended", "the rollout is paused") if dig(live, "spec", "paused") else health

    def update_state(self, live: Json) -> UpdateState:
        has_old_pods = number_at(live, "status", "replicas") > number_at(live, "status", "updatedReplicas")
        return UpdateState(
            is_recreate=dig(live, "spec", "strategy", "type") == "Recreate",
            is_rolling_out=has_old_pods and not (_is_overdue(live) or dig(live, "spec", "paused")),
            min_ready_seconds=number_at(live, "spec", "minReadySeconds"),
        )

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        # Resuming a Deployment rolls out the edits that were made while it was paused.
        return not dig(body, "spec", "paused") and is_under_any(edited, TEMPLATE, ("spec", "paused"))

    def rolling_update(self, body: Json, replicas: int) -> RollingUpdate | None:
        strategy = dig(body, "spec", "strategy")
        if dig(strategy, "type") == "Recreate":
            return None
        limits = dig(strategy, "rollingUpdate")
        surge, unavailable = dig(limits, "maxSurge"), dig(limits, "maxUnavailable")
        return rolling_limits(surge, unavailable, replicas, defaults=("25%", "25%"))


def _is_overdue(live: Json) -> bool:
    return condition(live, "Progressing").get("reason") == "ProgressDeadlineExceeded"
