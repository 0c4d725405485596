"""A bare Pod, declared in git without a controller."""

from collections.abc import Collection, Iterable

from reconciler.core import resources
from reconciler.core.objects import FieldPath, Json, condition, dig, items_of
from reconciler.workloads.health import Health, condition_message, is_condition_true
from reconciler.workloads.kind import PodSet, WorkloadKind, is_under_any

_STUCK_REASONS = (
    "CrashLoopBackOff",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "CreateContainerConfigError",
)


class PodKind(WorkloadKind):
    """Describes a Pod that has no controller: its health, and the effects of an edit or an eviction."""

    resource = resources.PODS
    aliases = ("po",)
    replaces_pods = False
    completion_reason = "Succeeded"

    def pod_sets(self, body: Json) -> Iterable[PodSet]:
        return [PodSet((), 1)]

    def health(self, live: Json) -> Health:
        phase = dig(live, "status", "phase") or "Pending"
        if phase in ("Succeeded", "Failed"):
            return Health("healthy" if phase == "Succeeded" else "failed", phase)
        for field in ("initContainerStatuses", "containerStatuses"):
            for _, status in items_of(dig(live, "status", field)):
                if (reason := dig(status, "state", "waiting", "reason")) in _STUCK_REASONS:
                    return Health("failed", reason)
        # This is not a failure: an autoscaler or a move may still free a node.
        if condition(live, "PodScheduled").get("status") == "False":
            return Health("progressing", condition_message(live, "PodScheduled"))
        if is_condition_true(live, "Ready"):
            return Health("healthy", phase)
        return Health("progressing", f"the pod is {phase}, and is not Ready")

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return is_under_any(edited, ("spec", "containers"))
