"""The base classes of the stored formats."""

from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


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
