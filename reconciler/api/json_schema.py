"""Generates the JSON Schema of the reconciler's own kinds, which code editors use to check YAML files."""

from collections.abc import Mapping

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from reconciler.api.config import Config
from reconciler.api.models import Declaration
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.objects import Json
from reconciler.core.wording import suggestion

_DIALECT = {"$schema": "http://json-schema.org/draft-07/schema#"}  # the best supported by editors
_REFERENCE = "#/definitions/{model}"
_CONFIG = "config"


def json_schema(kind: str | None, kinds: Mapping[str, type[Declaration]]) -> Json:
    """Return the JSON Schema of `kind`.

    If `kind` is None, return one schema that covers all documents in a repository. That schema also accepts
    plain Kubernetes manifests.
    """
    models: dict[str, type[BaseModel]] = {**kinds, _CONFIG: Config}
    if kind is not None and kind not in models:
        raise Failure("usage", f"there is no kind {kind}; {suggestion(kind, models)}")
    chosen = {name: models[name] for name in ([kind] if kind else kinds)}
    _, schema = models_json_schema(
        [(model, "validation") for model in chosen.values()], ref_template=_REFERENCE
    )
    references = {name: {"$ref": _REFERENCE.format(model=model.__name__)} for name, model in chosen.items()}
    definitions = {"definitions": schema["$defs"]}
    if kind:
        return _DIALECT | {"allOf": [references[kind]]} | definitions
    by_kind = [
        {"if": _field_equals("kind", name), "then": reference} for name, reference in references.items()
    ]
    our_kinds = {"required": ["kind"], "properties": {"kind": {"enum": list(kinds)}}, "allOf": by_kind}
    return (
        _DIALECT
        | {"if": _field_equals("apiVersion", well_known.API_VERSION), "then": our_kinds}
        | definitions
    )


def _field_equals(field: str, value: str) -> Json:
    return {"type": "object", "required": [field], "properties": {field: {"const": value}}}
