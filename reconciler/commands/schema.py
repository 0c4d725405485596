"""`schema`: the JSON Schema of our kinds, for editors."""

from reconciler.api.json_schema import json_schema
from reconciler.core.objects import Json
from reconciler.desired.render.renderer import all_kinds
from reconciler.targets.selection import TARGETS


def schema_of(kind: str | None) -> Json:
    """Return the schema of one kind, or with no `kind`, of any document in a repository."""
    return json_schema(kind, all_kinds(TARGETS))
