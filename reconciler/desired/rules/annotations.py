"""Rules about annotations that ask for a behaviour. Another tool's is honoured, or refused by name."""

import re
from collections.abc import Iterator

from reconciler.api.documents import Manifest
from reconciler.api.value_types import POINTER
from reconciler.core import sync_annotations, well_known
from reconciler.core.findings import Finding, error, warning
from reconciler.core.objects import annotations_of, dig
from reconciler.core.wording import close_match, suggestion

_OUR_VALUES = {
    well_known.FAULT_SCHEDULING: ("grace", "force", "off"),
    **dict.fromkeys((well_known.PRUNE, well_known.RECREATE), ("enabled", "disabled")),
}
_RULE = "foreign-annotation"
_TRACKING = (f"{sync_annotations.FLUX}name", f"{sync_annotations.FLUX}namespace")
_WAIVE = f"remove it, or have it ignored with {well_known.ALLOW}: {_RULE}"


def our_annotations(manifest: Manifest) -> Iterator[Finding]:
    for key, value in annotations_of(manifest.body).items():
        if key in _OUR_VALUES and value not in _OUR_VALUES[key]:
            message = f"{key} has an unknown value; {suggestion(value or '', _OUR_VALUES[key])}"
            yield error("annotation-value", message, manifest.at("metadata", "annotations", key))
        elif key == well_known.IGNORE and not all(
            re.fullmatch(POINTER, each) for each in sync_annotations.values_of(manifest.body, key)
        ):
            message = (
                f"{key} must be JSON pointers to fields, with commas between; write one as /spec/replicas"
            )
            yield error("annotation-value", message, manifest.at("metadata", "annotations", key))


def foreign_annotations(manifest: Manifest) -> Iterator[Finding]:
    """To ignore one could run a hook at the wrong time, or overwrite what its author meant to protect."""
    body = manifest.body
    for field in ("annotations", "labels"):
        for key, text in (dig(body, "metadata", field) or {}).items():
            if key in sync_annotations.HONOURED:
                problem = _unhonoured(manifest, key)
            elif key in (sync_annotations.WAVE, sync_annotations.HELM_WEIGHT):
                problem = (
                    None
                    if sync_annotations.is_wave(text or "")
                    else f'{key} must be a whole number; write one such as "-1"'
                )
            elif key.startswith(sync_annotations.FLUX) and key not in _TRACKING:
                problem = f"{key} is not honoured; {_WAIVE}"
            elif key.startswith(sync_annotations.ARGO) and key not in sync_annotations.BOOKKEEPING:
                meant = close_match(key, [sync_annotations.WAVE, *sync_annotations.HONOURED], 0.93)
                problem = (
                    f"{key} is not honoured; did you mean {meant}?"
                    if meant
                    else None
                    if manifest.key.group == "argoproj.io"
                    else f"{key} is not honoured; {_WAIVE}"
                )
            else:
                continue
            if problem:
                yield error(_RULE, problem, manifest.at("metadata", field, key))
    unrun = [
        each
        for each in sync_annotations.values_of(body, sync_annotations.HELM_HOOK)
        if each.endswith(("-delete", "-rollback"))
    ]
    if unrun and not sync_annotations.phases_of(body):
        message = f"{manifest.key} is a {unrun[0]} hook, which is never run; if it matters, run it by hand"
        yield warning(_RULE, message, manifest.at("metadata", "annotations", sync_annotations.HELM_HOOK))


def _unhonoured(manifest: Manifest, key: str) -> str | None:
    known = [
        *sync_annotations.HONOURED[key],
        *(["Replace=true"] if sync_annotations.is_replaced(manifest.body) else []),
    ]
    for value in sync_annotations.values_of(manifest.body, key):
        if value.lower() not in map(str.lower, known):
            meant = close_match(
                value, (each for each in known if not each.startswith(value.partition("=")[0] + "=")), 0.9
            )
            return f"{key}: {value} is not honoured; " + (f"did you mean {meant}?" if meant else _WAIVE)
    return None
