"""Rules about the fields of plain manifests, so that `validate` finds what only a server would."""

from collections.abc import Iterator

from reconciler.api.documents import Manifest
from reconciler.core.findings import Finding, error, warning
from reconciler.core.objects import FieldPath, dotted, items_of
from reconciler.core.wording import close_match
from reconciler.desired import builtin_fields

_NAMED_LISTS = {"PodSpec": ("containers", "initContainers", "volumes"), "Container": ("env",)}


def known_fields(manifest: Manifest) -> Iterator[Finding]:
    for path, name, part in builtin_fields.typed_parts(manifest.body):
        known = builtin_fields.types()[name]
        for field in part if not part.keys() <= known.keys() else ():
            if field not in known:
                yield _unknown(manifest, (*path, field), known.keys() - part.keys())
        for field in _NAMED_LISTS.get(name, ()):
            seen = set()
            for index, item in items_of(part.get(field)):
                if isinstance(named := item.get("name"), str) and named in seen:
                    yield error(
                        "duplicate",
                        f"{field} has {named} twice; remove or rename one",
                        manifest.at(*path, field, index),
                    )
                seen.add(str(named))


def _unknown(manifest: Manifest, path: FieldPath, unused: set[str]) -> Finding:
    """A later Kubernetes or Volcano may have a field that we do not know, but hardly one so like another."""
    field, where = str(path[-1]), manifest.at(*path)
    subject = f"{dotted(path[-3:])} is not a field"
    if meant := close_match(field, unused, 0.85):
        return error("unknown-field", f"{subject}; did you mean {meant}?", where)
    meant = close_match(field, unused, 0.6)
    fix = f"did you mean {meant}?" if meant else "check its name and its indentation"
    return warning("unknown-field", f"{subject} that we know; {fix}", where)
