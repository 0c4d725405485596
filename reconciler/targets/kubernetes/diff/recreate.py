"""Changes that only a new object gets: the server refuses the edit, or takes it and it reaches no pod."""

from collections.abc import Sequence
from typing import Any

from reconciler.api.documents import Manifest
from reconciler.ascend import labels as vendor
from reconciler.core import sync_annotations, well_known
from reconciler.core.changes import FieldChange
from reconciler.core.findings import Location
from reconciler.core.objects import ACJOB, VCJOB, Json, Key, dig, items_of, pointer, text_of
from reconciler.core.wording import count
from reconciler.targets.kubernetes.diff.prune_guards import holds_more
from reconciler.workloads.declared import OPERATED, DeclaredWorkload

INERT, IMMUTABLE = "its running pods would not get this change", "the server allows no such edit"
_NAMED = 5
_JOB_NAME_LABELS = {VCJOB: "volcano.sh/job-name", ACJOB: "training.kubeflow.org/job-name"}
_READ_ONCE = {
    *(("metadata", "labels", label) for label in vendor.SCHEDULING_LABELS),
    *(("metadata", "annotations", key) for key in vendor.SCHEDULING_ANNOTATIONS),
}
# What Volcano's controller follows in a live vcjob. `*` is a task's index.
_FOLLOWED = {"minAvailable", "priorityClassName", "tasks/*/replicas", "tasks/*/minAvailable"}


def inert_part(manifest: Manifest) -> Any:
    """What its pods get only when it is made. None for most kinds."""
    kind, spec = manifest.key.group_kind, manifest.body.get("spec")
    if kind not in (VCJOB, ACJOB):
        return [dig(spec, "replicas")] if _is_ranked(manifest.body) else None
    if kind == VCJOB and isinstance(spec, dict) and not _is_ranked(manifest.body):
        tasks = [
            {key: value for key, value in task.items() if f"tasks/*/{key}" not in _FOLLOWED}
            for _, task in items_of(spec.get("tasks"))
        ]
        spec = {key: value for key, value in spec.items() if key not in _FOLLOWED} | {"tasks": tasks}
    return [spec, *(dig(manifest.body, *path) for path in sorted(_READ_ONCE))]


def is_needed(
    manifest: Manifest, live: Json, fields: Sequence[FieldChange], *, drift: bool, as_made: bool
) -> bool:
    """`drift` says that git has not changed it, and `as_made` that git has not changed its inert part."""
    kind = manifest.key.group_kind
    if (
        not drift
        and sync_annotations.is_replaced(manifest.body)
        and any(not each.path.startswith("/metadata/") for each in fields)
    ):
        return True
    if kind not in (VCJOB, ACJOB):
        # The Operator takes a workload on when it is made, and a table does not follow a change of size.
        resized = any(each.path == "/spec/replicas" and each.before and each.after for each in fields)
        return not as_made and _is_ranked(manifest.body) and (resized or not _is_ranked(live))
    steps = (field.path.split("/")[1:] for field in fields)
    edited = {
        "/".join("*" if step.isdecimal() else step for step in path[1:])
        for path in steps
        if path[0] == "spec"
    }
    inert = edited - (
        _FOLLOWED - ({"tasks/*/replicas"} if _is_ranked(live) else set()) if kind == VCJOB else set()
    )
    if as_made:  # an edit by hand reached no pod either, unless somebody made the job anew
        return bool(inert) and dig(live, "metadata", "generation") == 1
    return bool(inert) or not {*map(pointer, _READ_ONCE)}.isdisjoint(field.path for field in fields)


def _is_ranked(body: Json) -> bool:
    workload = (
        DeclaredWorkload.of(Manifest(body, Location(""))) if Key.of(body).group_kind in OPERATED else None
    )
    return workload is not None and workload.has_rank_table


def missing_opt_in(manifest: Manifest, live: Json) -> str:
    """What to do to allow it; empty if it is allowed."""
    if not (sync_annotations.may_be_recreated(manifest.body) or sync_annotations.may_be_recreated(live)):
        return f"to have it deleted and made again, annotate it with {well_known.RECREATE}: enabled"
    # An overlay can put an annotation on everything, so these need the second one as well.
    if holds_more(live) and not sync_annotations.says(manifest.body, well_known.PRUNE, "enabled"):
        return (
            "deleting it destroys what it holds; "
            f"if that is meant, annotate it with {well_known.PRUNE}: enabled too"
        )
    return ""


def pod_selector(live: Json) -> str:
    """Empty for an object with no pods."""
    key, labels = Key.of(live), text_of(dig(live, "spec", "selector", "matchLabels"))
    if key.group_kind in _JOB_NAME_LABELS:
        labels = {_JOB_NAME_LABELS[key.group_kind]: key.name}
    elif not dig(live, "spec", "template"):
        return ""
    return ",".join(f"{label}={value}" for label, value in labels.items())


def cost(pods: Sequence[Json]) -> str:
    names = sorted(pod["metadata"]["name"] for pod in pods if dig(pod, "status", "phase") == "Running")
    shown = ", ".join(names[:_NAMED]) + (", …" if len(names) > _NAMED else "")
    return f": {count(len(names), 'running pod')} will stop ({shown})" if names else ""
