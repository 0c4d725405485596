"""Reads a document as one of our models, and turns pydantic's complaints into findings."""

from typing import TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from reconciler.api.documents import Document
from reconciler.core.findings import Finding, error
from reconciler.core.objects import FieldPath, dotted
from reconciler.core.wording import suggestion

M = TypeVar("M", bound=BaseModel)

_ADVICE = {
    "missing": "is required; add it",
    "model_type": "must be a mapping",
    "dict_type": "must be a mapping",
    "list_type": "must be a list",
    "string_type": "must be text; put it in quotes",
    "int_type": "must be a whole number, without quotes",
    "float_type": "must be a number, without quotes",
    "bool_type": "must be true or false",
    "too_short": "must not be empty; fill it in or remove it",
    "string_too_short": "must not be empty; fill it in or remove it",
}


def parse(model: type[M], document: Document) -> M | list[Finding]:
    try:
        return model.model_validate(document.body)
    except ValidationError as invalid:
        problems = invalid.errors(include_input=False)
    unknown = [problem for problem in problems if problem["type"] == "extra_forbidden"]
    findings = [_finding(model, document, problem) for problem in problems]
    # A misspelt field is one mistake, not also a missing field.
    hints = [_finding(model, document, problem).message for problem in unknown]
    return [
        finding
        for finding, problem in zip(findings, problems, strict=True)
        if problem["type"] != "missing" or not any(hint.endswith(f" {problem['loc'][-1]}?") for hint in hints)
    ]


def _finding(model: type[BaseModel], document: Document, problem: ErrorDetails) -> Finding:
    path = tuple(step for step in problem["loc"] if step != "[key]")
    if problem["type"] == "extra_forbidden":
        hint = suggestion(str(path[-1]), _fields_beside(model, path))
        if path[-2:-1] == ("flags",):
            message = f"{path[-1]} is not a known flag (a newer one goes in extraFlags); {hint}"
            return error("unknown-field", message, document.at(*path))
        return error("unknown-field", f"{dotted(path)} is not a field; {hint}", document.at(*path))
    subject = dotted(path) or "the document"
    if advice := _ADVICE.get(problem["type"]):
        return error("schema", f"{subject} {advice}", document.at(*path))
    advice = problem["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    return error("schema", f"{subject}: {advice}", document.at(*path))


def _fields_beside(model: type[BaseModel], path: FieldPath) -> list[str]:
    fields = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
    if model.model_config.get("validate_by_name") and "_" in str(path[0]):
        fields = {name: field.annotation for name, field in model.model_fields.items()}
    annotation = fields.get(str(path[0]))
    for inner in (
        (annotation, *get_args(annotation)) if len(path) > 1 else ()
    ):  # it may be optional, or a list
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            return _fields_beside(inner, path[2:] if isinstance(path[1], int) else path[1:])
    return list(fields)
