"""Changes that only a new object gets: the server refuses the edit, or takes it and it reaches no pod."""

from collections.abc import Mapping, Sequence
from typing import Any

from reconciler.api.documents import Manifest
from reconciler.ascend import labels as vendor
from reconciler.core import sync_annotations, well_known
from reconciler.core.changes import FieldChange
from reconciler.core.findings import Location
from reconciler.core.objects import Json, Key, dig, pointer, text_of
from reconciler.core.wording import count
from reconciler.targets.kubernetes.diff.prune_guards import holds_more
from reconciler.workloads.declared import OPERATED, DeclaredWorkload
from reconciler.workloads.registry import WORKLOAD_KINDS

INERT, IMMUTABLE = "its running pods would not get this change", "the server allows no such edit"
_NAMED = 5

_READ_ONCE = {
    *(("metadata", "labels", label) for label in vendor.SCHEDULING_LABELS),
    *(("metadata", "annotations", key) for key in vendor.SCHEDULING_ANNOTATIONS),
}


def inert_part(manifest: Manifest) -> Any:
    """What its pods get only when it is made. None for most kinds."""
    followed, spec = _followed_fields(manifest.key), manifest.body.get("spec")
    if followed is None:
        return [dig(spec, "replicas")] if _is_ranked(manifest.body) else None
    if not _is_ranked(manifest.body):
        spec = _without(spec, followed)
    return [spec, *(dig(manifest.body, *path) for path in sorted(_READ_ONCE))]


def is_needed(
    manifest: Manifest, live: Json, fields: Sequence[FieldChange], *, drift: bool, as_made: bool
) -> bool:
    """`drift` says that git has not changed it, and `as_made` that git has not changed its inert part."""
    followed = _followed_fields(manifest.key)
    if (
        not drift
        and sync_annotations.is_replaced(manifest.body)
        and any(not each.path.startswith("/metadata/") for each in fields)
    ):
        return True
    if followed is None:
        # The Operator takes a workload on when it is made, and a table does not follow a change of size.
        resized = any(each.path == "/spec/replicas" and each.before and each.after for each in fields)
        return not as_made and _is_ranked(manifest.body) and (resized or not _is_ranked(live))
    steps = (field.path.split("/")[1:] for field in fields)
    edited = {
        "/".join("*" if step.isdecimal() else step for step in path[1:])
        for path in steps
        if path[0] == "spec"
    }
    if _is_ranked(live):  # a RankTable does not follow a change of size
        followed = frozenset(path for path in followed if not path.endswith("/replicas"))
    inert = edited - followed
    if as_made:  # an edit by hand reached no pod either, unless somebody made the job anew
        return bool(inert) and dig(live, "metadata", "generation") == 1
    return bool(inert) or not {*map(pointer, _READ_ONCE)}.isdisjoint(field.path for field in fields)


def _followed_fields(key: Key) -> frozenset[str] | None:
    kind = WORKLOAD_KINDS.get(key.group_kind)
    return kind.followed_fields if kind else None


def _without(value: Any, paths: frozenset[str]) -> Any:
    """Return a copy of a value without the fields at these paths, in which `*` stands for every index."""

    def paths_below(step: str) -> frozenset[str]:
        return frozenset(path.removeprefix(f"{step}/") for path in paths if path.startswith(f"{step}/"))

    if paths and isinstance(value, list):
        return [_without(item, paths_below("*")) for item in value]
    if paths and isinstance(value, dict):
        return {key: _without(item, paths_below(key)) for key, item in value.items() if key not in paths}
    return value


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
    labels: Mapping[str, str] = {}
    if kind := WORKLOAD_KINDS.get(Key.of(live).group_kind):
        labels = kind.pod_selector(live)
    elif dig(live, "spec", "template"):
        labels = text_of(dig(live, "spec", "selector", "matchLabels"))
    return ",".join(f"{label}={value}" for label, value in labels.items())


def cost(pods: Sequence[Json]) -> str:
    names = sorted(pod["metadata"]["name"] for pod in pods if dig(pod, "status", "phase") == "Running")
    shown = ", ".join(names[:_NAMED]) + (", …" if len(names) > _NAMED else "")
    return f": {count(len(names), 'running pod')} will stop ({shown})" if names else ""
