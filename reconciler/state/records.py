"""The base classes of the stored formats."""

from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class Record(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, extra="forbid", frozen=True, defer_build=True
    )

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Stored(Record):
    """The whole content of one ConfigMap. Every later release must open each version."""

    VERSION: ClassVar[int]
