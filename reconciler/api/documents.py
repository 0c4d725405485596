"""YAML and JSON documents, each with the file and line that it comes from."""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar, TypeVarTuple

from reconciler.api.components import Component
from reconciler.core import well_known
from reconciler.core.findings import Location
from reconciler.core.objects import FieldPath, Json, Key, dig

T = TypeVar("T")
Inputs = TypeVarTuple("Inputs")


@dataclass(frozen=True, eq=False)
class Document:
    """One YAML or JSON document. Its body is shared with a cache: copy it to change it."""

    body: Any = field(repr=False)
    source: Location
    line_of: Callable[[FieldPath], int | None] = field(default=lambda path: None, repr=False)
    _derived: dict[object, tuple[object, Any]] = field(default_factory=dict, init=False, repr=False)

    def at(self, *path: str | int) -> Location:
        """Where a field is, or else the nearest thing that encloses it."""
        return Location(self.source.file, self.line_of(path) or self.source.line)

    def derived(self, function: Callable[[Self, *Inputs], T], *inputs: *Inputs) -> T:
        """What a pure function makes of it. That is kept, so a commit costs only what it has changed."""
        known = self._derived.get(function)
        if known is None or known[0] != inputs:
            known = self._derived[function] = inputs, function(self, *inputs)
        return known[1]

    @cached_property
    def is_plain(self) -> bool:
        """Neither one of our kinds nor a list, which may hold some."""
        return dig(self.body, "apiVersion") != well_known.API_VERSION and dig(self.body, "items") is None


@dataclass(frozen=True, eq=False)
class Manifest(Document):
    """A Kubernetes object, with the place in the repository that it comes from."""

    body: Json = field(repr=False)
    component: Component | None = field(default=None, repr=False)  # on the workloads of a component's kind
    ignored: tuple[str, ...] = ()  # JSON pointers; a plan sets them

    @cached_property
    def key(self) -> Key:
        return Key.of(self.body)

    @cached_property
    def api_version(self) -> str:
        return str(self.body["apiVersion"])

    def with_metadata(self, **metadata: Any) -> Self:
        """A copy with these metadata fields set; None removes one."""
        merged = {**self.body["metadata"], **metadata}
        return replace(
            self, body={**self.body, "metadata": {k: v for k, v in merged.items() if v is not None}}
        )


def attachments_of(body: Any) -> list[str]:
    """The files that a document names as its base. They are read, and are no manifests."""
    if isinstance(items := dig(body, "items"), list):
        return [path for item in items for path in attachments_of(item)]
    if dig(body, "apiVersion") != well_known.API_VERSION:
        return []
    named = (
        dig(body, "spec", "manifest"),
        *(dig(body, "spec", "faultConfig", each) for each in ("codes", "customization")),
    )
    return [attachment_path(path) for path in named if isinstance(path, str)]


def attachment_path(path: str) -> str:
    return posixpath.normpath(path)


def unlisted(document: Document) -> Iterator[Document]:
    """The items of a `List`, or else the document itself."""
    kind, items = dig(document.body, "kind"), dig(document.body, "items")
    if not (isinstance(kind, str) and kind.endswith("List") and isinstance(items, list)):
        yield document
        return
    for index, item in enumerate(items):
        yield from unlisted(
            Document(item, document.at("items", index), partial(_line_in_item, document, index))
        )


def _line_in_item(document: Document, index: int, path: FieldPath) -> int | None:
    return document.line_of(("items", index, *path))
