"""Argo's Rollout, which runs its pods through ReplicaSets, as a Deployment does."""

from collections.abc import Collection, Iterator

from reconciler.core.objects import FieldPath, Json, Key, dig, group_of
from reconciler.core.resources import Resource
from reconciler.workloads.health import NOT_OBSERVED, Health, number_at
from reconciler.workloads.kind import REPLICAS, TEMPLATE, PodSet, WorkloadKind, is_under_any
from reconciler.workloads.updates import RollingUpdate, rolling_limits

_STRATEGY = ("spec", "strategy")


class RolloutKind(WorkloadKind):
    """Describes a Rollout: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource("argoproj.io/v1alpha1", "Rollout", "rollouts")
    aliases = ("ro",)
    label_prefixes = ("rollouts-pod-template-hash",)

    def pod_sets(self, body: Json) -> Iterator[PodSet]:
        if dig(body, *TEMPLATE, "spec", "containers"):
            yield PodSet.at(body, TEMPLATE, REPLICAS)

    def template_source(self, body: Json) -> Key | None:
        reference = dig(body, "spec", "workloadRef")
        if not isinstance(reference, dict):
            return None
        group, namespace = group_of(str(reference.get("apiVersion"))), Key.of(body).namespace
        return Key(group, str(reference.get("kind")), namespace, str(reference.get("name")))

    def scales_down_source(self, body: Json) -> bool:
        return dig(body, "spec", "workloadRef", "scaleDown") in ("onsuccess", "progressively")

    def wanted_pods(self, live: Json) -> int:
        return number_at(live, *REPLICAS, default=1)

    def health(self, live: Json) -> Health:
        # This kind's observedGeneration is a string.
        if str(dig(live, "status", "observedGeneration")) != str(dig(live, "metadata", "generation")):
            return NOT_OBSERVED
        phase = dig(live, "status", "phase")
        reason = str(dig(live, "status", "message") or phase or "the rollout has not started")
        if phase == "Healthy":
            return Health("healthy", reason)
        if phase == "Paused":
            return Health("suspended", f"the rollout is paused: {reason}")
        return Health("failed" if phase == "Degraded" else "progressing", reason)

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return is_under_any(edited, TEMPLATE, ("spec", "restartAt"), ("spec", "workloadRef", "name"))

    def rolling_update(self, body: Json, replicas: int) -> RollingUpdate | None:
        canary = dig(body, *_STRATEGY, "canary")
        keeps_old_pods = dig(canary, "trafficRouting") is not None and not dig(canary, "dynamicStableScale")
        if keeps_old_pods or dig(body, *_STRATEGY, "blueGreen") is not None:
            fix = "use a canary strategy with dynamicStableScale, or one without trafficRouting"
            return RollingUpdate.all_at_once(replicas, _STRATEGY, fix)
        surge, unavailable = dig(canary, "maxSurge"), dig(canary, "maxUnavailable")
        return rolling_limits(surge, unavailable, replicas, defaults=("25%", "25%"))
