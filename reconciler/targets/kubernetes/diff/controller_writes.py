"""Keeps what another controller has added to a value that server-side apply treats as atomic.

An atomic value, such as a `nodeSelector`, has one owner and is replaced as a whole. So a plain apply would
remove a key that a queue added to a Job's `nodeSelector`, although git has not changed.
"""

import copy
import hashlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import orjson

from reconciler.core import well_known
from reconciler.core.objects import CRON_JOB, FieldPath, Json, Key, value_at
from reconciler.targets.kubernetes.diff import field_sets
from reconciler.targets.kubernetes.diff.ownership import is_controller, manager_entries

_SUSPEND_PATHS = (("f:spec", "f:suspend"), ("f:spec", "f:runPolicy", "f:suspend"))
_LISTS_THAT_GROW = ("tolerations", "schedulingGates")


class _SharedValue(NamedTuple):
    """An atomic value in a manifest that a controller may extend, or a job's `suspend` field."""

    steps: tuple[str, ...]  # the path in a field set
    path: FieldPath
    value: Any

    @property
    def digest(self) -> str:
        text = orjson.dumps([self.steps, self.value], option=orjson.OPT_SORT_KEYS)
        return hashlib.blake2b(text, digest_size=4).hexdigest()


def shared_value_digests(body: Json, fields: Json, applied: Json) -> str:
    """Return the digests of the values that a controller may extend, as declared and as `applied`.

    `fields` is the field set that an apply of the manifest `body` owns. The inventory stores the digests, so
    that a later sync can distinguish a key that a controller added from a key that git removed.
    """
    values = list(_shared_values(body, fields, is_queue=_is_job(body)))
    # The applied value has what admission webhooks added.
    values += _shared_values(applied, fields, is_queue=False)
    return " ".join(sorted({shared.digest for shared in values}))


def with_controller_writes(body: Json, live: Json, applied_digests: str, *, drift: bool) -> Json:
    """Return the manifest `body` with what controllers and admission webhooks have added to the live object.

    `applied_digests` is the result of `shared_value_digests` for the last apply. If git may have changed a
    value since then, git's value replaces the live one. `drift` says that git has changed nothing.
    """
    result = body
    digests = applied_digests.split()
    from_webhooks = [
        (shared, live_value)
        for shared, live_value in _shared_live_values(body, live, _is_reconciler)
        if not digests or shared._replace(value=live_value).digest in digests
    ]
    for shared, live_value in (*_shared_live_values(body, live, is_controller), *from_webhooks):
        is_unchanged = drift or shared.digest in digests
        if shared.steps in _SUSPEND_PATHS:
            keeps_live = is_unchanged or not applied_digests  # a wrong guess would stop a running job
        else:
            keeps_live = is_unchanged and _is_extended_by(shared.value, live_value)
        if keeps_live and shared.value != live_value:
            result = copy.deepcopy(body) if result is body else result
            value_at(result, shared.path[:-1])[shared.path[-1]] = live_value
    return result


def changed_by_git(body: Json, live: Json, applied_digests: str) -> list[FieldPath]:
    """Return the paths of the atomic values that a controller owns, and that git is known to have changed."""
    values = _shared_live_values(body, live, is_controller) if applied_digests else ()
    return [shared.path for shared, _ in values if shared.digest not in applied_digests.split()]


def _is_reconciler(entry: Json) -> bool:
    # What an admission webhook adds to an atomic value belongs to the manager that sent the value.
    return str(entry["manager"]).startswith(well_known.field_manager(""))


def _shared_live_values(
    body: Json, live: Json, is_owner: Callable[[Json], bool]
) -> Iterator[tuple[_SharedValue, Any]]:
    """Yield each shared value of the manifest that one of the given managers owns, with its live value."""
    for entry in filter(is_owner, manager_entries(live)):
        fields = entry.get("fieldsV1") or {}
        suspends = is_controller(entry) and any(value_at(fields, path) is not None for path in _SUSPEND_PATHS)
        if shared_values := list(_shared_values(body, fields, is_queue=suspends and _is_job(body))):
            live_leaves = field_sets.leaves(fields, live)
            for shared in shared_values:
                # An empty map that we own may be a struct, and then its live fields have other owners.
                if shared.steps in live_leaves and (shared.value != {} or is_controller(entry)):
                    yield shared, value_at(live, live_leaves[shared.steps])


def _shared_values(body: Json, fields: Json, *, is_queue: bool) -> Iterator[_SharedValue]:
    for steps, path in field_sets.leaves({"f:spec": fields.get("f:spec", {".": {}})}, body).items():
        value = value_at(body, path)
        is_map = isinstance(value, dict) and not steps[-1].endswith("Ref")
        # A queue edits a job's pod templates, which a custom resource can keep in an atomic list.
        is_for_queue = is_queue and (
            steps in _SUSPEND_PATHS or (isinstance(value, list) and _has_pods(value))
        )
        if is_map or is_for_queue or path[-1] in _LISTS_THAT_GROW:
            yield _SharedValue(steps, path, value)


def _is_job(body: Json) -> bool:
    return Key.of(body).group_kind != CRON_JOB and _has_pods(body.get("spec"))


def _has_pods(value: Any) -> bool:
    if isinstance(value, dict):
        return "containers" in value or any(map(_has_pods, value.values()))
    return isinstance(value, list) and any(map(_has_pods, value))


def _is_extended_by(declared: Any, live: Any) -> bool:
    """Return whether `live` has all the keys and list items of `declared`, and differs only by additions."""
    if isinstance(declared, dict) and isinstance(live, dict):
        return all(_is_extended_by(field, live.get(name)) for name, field in declared.items())
    if isinstance(declared, list) and isinstance(live, list):
        return all(any(_is_extended_by(item, live_item) for live_item in live) for item in declared)
    return bool(declared == live) or (not declared and live is None)
