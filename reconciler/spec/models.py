"""The bases of what we read from git, and of what we store in the cluster."""

from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from reconciler.spec import marks
from reconciler.spec.objects import Key
from reconciler.spec.values import Labels, Name


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, strict=True, defer_build=True
    )


class Metadata(Model):
    name: Name
    labels: Labels = {}
    annotations: dict[str, str] = {}


class NamespacedMetadata(Metadata):
    namespace: Name | None = None


class Declaration(Model):
    api_version: Literal["npu-reconciler.dev/v1alpha1"]
    kind: str
    metadata: Metadata

    @property
    def key(self) -> Key:
        return Key(marks.GROUP, self.kind, "", self.metadata.name)


class Record(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, extra="forbid", frozen=True, defer_build=True
    )

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Stored(Record):
    """The whole content of one ConfigMap. Every later release must open each version."""

    VERSION: ClassVar[int]
