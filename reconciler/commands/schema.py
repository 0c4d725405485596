"""The `schema` command: builds the JSON Schema of the reconciler's kinds, for use in editors."""

from reconciler.api.json_schema import json_schema
from reconciler.core.objects import Json
from reconciler.desired.render.renderer import all_kinds
from reconciler.targets.selection import TARGETS


def schema_of(kind: str | None) -> Json:
    """Return the JSON Schema of `kind`.

    If `kind` is None, return one schema that covers every document in a repository.
    """
    return json_schema(kind, all_kinds(TARGETS))
