"""The base classes of the stored formats."""

import json
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from pydantic.alias_generators import to_camel
from pydantic_core import to_json


class Record(BaseModel):
    """The base class of every stored model.

    These models are immutable, and are written as JSON with camelCase keys.
    """

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, extra="forbid", frozen=True, defer_build=True
    )

    def with_changes(self, **changes: Any) -> Self:
        """Return a copy in which the given fields have new values. The values are not validated."""
        return self.model_copy(update=changes)


def added_field(default: Any) -> Any:
    """Define a field that a later format added. The field is not written while it has its default value."""
    return Field(default, exclude_if=lambda value: value == default)


def note_field() -> Any:
    """Define a mapping that is only shown to people, such as the authors of commits.

    Notes are stored beside the document's content, where older releases ignore them. So a note needs no new
    format. No decision may depend on a note, because an older release drops the notes when it writes.
    """
    return Field({}, exclude=True)


class StoredDocument(Record):
    """The base class of a whole stored document, such as an inventory.

    `VERSION` is the version of the document's format. A new release of the reconciler must be able to read
    all earlier versions.
    """

    VERSION: ClassVar[int]

    @property
    def format_version(self) -> int:
        """The earliest format that can store this document, so that older releases can often read it."""
        return self.VERSION

    def dump_notes(self) -> str:
        """Return the document's notes as JSON, or an empty string if it has none. See `note_field`."""
        notes = {name: value for name in self._note_types() if (value := getattr(self, name))}
        return to_json(notes, by_alias=True).decode() if notes else ""

    def with_notes(self, text: str) -> Self:
        """Return a copy with the notes that `dump_notes` returned. Notes that cannot be read are left out."""
        if not text:
            return self
        try:
            stored = json.loads(text)
            notes = {
                name: TypeAdapter(annotation).validate_python(stored[name])
                for name, annotation in self._note_types().items()
                if name in stored
            }
        except (TypeError, ValueError):
            return self
        return self.with_changes(**notes)

    def without_notes(self) -> Self:
        return self.with_changes(**{name: {} for name in self._note_types()})

    @classmethod
    def _note_types(cls) -> dict[str, Any]:
        return {name: field.annotation for name, field in cls.model_fields.items() if field.exclude}
