"""The base classes of the kinds that are declared in git."""

from typing import Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from reconciler.api.value_types import Labels, Name
from reconciler.core import well_known
from reconciler.core.objects import Key


class StrictModel(BaseModel):
    """The base class of every model that is read from git.

    These models are immutable and strictly typed, and use camelCase keys in YAML.
    """

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, strict=True, defer_build=True
    )


class Metadata(StrictModel):
    """The name, labels and annotations of an object."""

    name: Name
    labels: Labels = {}
    annotations: dict[str, str] = {}


class NamespacedMetadata(Metadata):
    """The name, namespace, labels and annotations of an object."""

    namespace: Name | None = None


class Declaration(StrictModel):
    """The base class of all the reconciler's own kinds."""

    api_version: Literal["npu-reconciler.dev/v1alpha1"]
    kind: str
    metadata: Metadata

    @property
    def key(self) -> Key:
        return Key(well_known.GROUP, self.kind, "", self.metadata.name)


def is_unset(value: object) -> bool:
    """Return whether to leave a newer field out of a stored policy, so that older releases can read it."""
    return value is None
