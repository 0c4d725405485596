"""Parses a YAML document into a pydantic model, and converts pydantic's validation errors to findings."""

from typing import TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from reconciler.api.documents import Document
from reconciler.core.findings import Finding, error
from reconciler.core.objects import FieldPath, dotted
from reconciler.core.wording import suggestion

M = TypeVar("M", bound=BaseModel)

_MESSAGE_BY_ERROR_TYPE = {
    "missing": "is required; add this field",
    "model_type": "must be a mapping",
    "dict_type": "must be a mapping",
    "list_type": "must be a list",
    "string_type": "must be text; put it in quotes",
    "int_type": "must be a whole number, without quotes",
    "float_type": "must be a number, without quotes",
    "bool_type": "must be true or false",
    "too_short": "must not be empty; give the field a value, or remove the field",
    "string_too_short": "must not be empty; give the field a value, or remove the field",
}


def parse(model: type[M], document: Document) -> M | list[Finding]:
    """Return the document as an instance of `model`, or findings that say why the document is invalid."""
    try:
        return model.model_validate(document.body)
    except ValidationError as invalid:
        problems = invalid.errors(include_input=False)
    # A misspelled field is one mistake, so do not also report the intended field as missing.
    hints = {
        suggestion(str(path[-1]), _sibling_fields(model, path))
        for path in (_path_of(problem) for problem in problems if problem["type"] == "extra_forbidden")
    }
    return [
        _to_finding(model, document, problem)
        for problem in problems
        if problem["type"] != "missing" or not _is_suggested(str(problem["loc"][-1]), hints)
    ]


def _is_suggested(field: str, hints: set[str]) -> bool:
    """Return whether `hints` contains the "did you mean" hint that suggests `field`."""
    return suggestion(field, [field]) in hints


def _path_of(problem: ErrorDetails) -> FieldPath:
    return tuple(step for step in problem["loc"] if step != "[key]")


def _to_finding(model: type[BaseModel], document: Document, problem: ErrorDetails) -> Finding:
    path = _path_of(problem)
    if problem["type"] == "extra_forbidden":
        hint = suggestion(str(path[-1]), _sibling_fields(model, path))
        if path[-2:-1] == ("flags",):
            message = f"{path[-1]} is not a known flag (put flags of newer releases in extraFlags); {hint}"
            return error("unknown-field", message, document.at(*path))
        return error("unknown-field", f"{dotted(path)} is not a field; {hint}", document.at(*path))
    subject = dotted(path) or "the document"
    if advice := _MESSAGE_BY_ERROR_TYPE.get(problem["type"]):
        return error("schema", f"{subject} {advice}", document.at(*path))
    advice = problem["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    return error("schema", f"{subject}: {advice}", document.at(*path))


def _sibling_fields(model: type[BaseModel], path: FieldPath) -> list[str]:
    """Return the field names that are valid at the position `path` in a document.

    These are the fields of the nested model that the last element of `path` belongs to.
    """
    fields = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
    if model.model_config.get("validate_by_name") and "_" in str(path[0]):
        fields = {name: field.annotation for name, field in model.model_fields.items()}
    if len(path) == 1:
        return list(fields)
    annotation = fields.get(str(path[0]))
    # The nested model may be optional, or the item type of a list.
    for inner in (annotation, *get_args(annotation)):
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            return _sibling_fields(inner, path[2:] if isinstance(path[1], int) else path[1:])
    return list(fields)
