"""Edits that the server accepts and that reach no running pod. Only a new job gets them."""

from collections.abc import Sequence

from reconciler.ascend import labels as vendor
from reconciler.spec import marks
from reconciler.spec.documents import Manifest
from reconciler.spec.findings import count
from reconciler.spec.objects import ACJOB, VCJOB, Json, annotations_of, dig, pointer
from reconciler.spec.outcome import FieldChange

_READ_ONCE = {
    *(pointer(("metadata", "labels", label)) for label in vendor.SCHEDULING_LABELS),
    *(pointer(("metadata", "annotations", key)) for key in vendor.SCHEDULING_ANNOTATIONS),
}
# What Volcano's controller follows in a live vcjob. `*` is a task's index.
_FOLLOWED = {"minAvailable", "priorityClassName", "tasks/*/replicas", "tasks/*/minAvailable"}


def is_needed(manifest: Manifest, live: Json, fields: Sequence[FieldChange], *, drift: bool) -> bool:
    """`drift` says that git has not changed, so an edit by hand did not reach the pods either."""
    kind = manifest.key.group_kind
    if kind not in (VCJOB, ACJOB):
        return False
    steps = (field.path.split("/")[1:] for field in fields)
    edited = {
        "/".join("*" if step.isdecimal() else step for step in path[1:])
        for path in steps
        if path[0] == "spec"
    }
    inert = edited - (_FOLLOWED if kind == VCJOB else set())
    if drift:  # unless somebody made the job anew, with another spec
        return bool(inert) and dig(live, "metadata", "generation") == 1
    return bool(inert) or any(field.path in _READ_ONCE for field in fields)


def refusal(manifest: Manifest) -> str:
    if annotations_of(manifest.body).get(marks.RECREATE) == "enabled":
        return ""
    fix = f"to have it deleted and made again, annotate it with {marks.RECREATE}: enabled"
    return f"its running pods would not get this change; {fix}"


def cost(live: Json) -> str:
    roles = dig(live, "status", "replicaStatuses") or {}
    running = dig(live, "status", "running") or sum(dig(roles, role, "active") or 0 for role in roles)
    return (
        "only a new job gets this change, "
        f"so it is deleted and made again: {count(running, 'running pod')} will stop"
    )
