"""Rules about annotations that ask for a behaviour."""

from collections.abc import Iterator

from reconciler.spec import marks
from reconciler.spec.documents import Manifest
from reconciler.spec.findings import Finding, error, suggestion
from reconciler.spec.objects import annotations_of, dig

_OUR_VALUES = {
    marks.FAULT_SCHEDULING: ("grace", "force", "off"),
    **dict.fromkeys((marks.PRUNE, marks.RECREATE), ("enabled", "disabled")),
}
# To ignore one of these would run a hook at the wrong time, or overwrite what its author meant to protect.
_FOREIGN = (
    "argocd.argoproj.io/hook",
    "argocd.argoproj.io/sync-wave",
    "helm.sh/hook",
    "kustomize.toolkit.fluxcd.io/force",
    "kustomize.toolkit.fluxcd.io/reconcile",
    "kustomize.toolkit.fluxcd.io/ssa",
)


def our_annotations(manifest: Manifest) -> Iterator[Finding]:
    for key, value in annotations_of(manifest.body).items():
        if key in _OUR_VALUES and value not in _OUR_VALUES[key]:
            message = f"{key} has an unknown value; {suggestion(value or '', _OUR_VALUES[key])}"
            yield error("annotation-value", message, manifest.at("metadata", "annotations", key))


def foreign_annotations(manifest: Manifest) -> Iterator[Finding]:
    for field in ("annotations", "labels"):
        for key in dig(manifest.body, "metadata", field) or {}:
            if key in _FOREIGN:
                fix = f"remove it, or have it ignored with the annotation {marks.ALLOW}: foreign-annotation"
                yield error(
                    "foreign-annotation", f"{key} is not honoured; {fix}", manifest.at("metadata", field, key)
                )
