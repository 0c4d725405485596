"""The bases of what we read from git, and of what we store in the cluster."""

from typing import Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from reconciler.api.value_types import Labels, Name
from reconciler.core import well_known
from reconciler.core.objects import Key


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
        return Key(well_known.GROUP, self.kind, "", self.metadata.name)
