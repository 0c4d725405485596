"""What a repository holds, before and after rendering."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from reconciler.spec.findings import Finding, Location
from reconciler.spec.kinds import Config, FaultPolicy, NodePool
from reconciler.spec.objects import FieldPath, Json, Key
from reconciler.spec.state import Origin


@dataclass(frozen=True, eq=False)
class Document:
    """One YAML or JSON document. Its body is shared with a cache: copy it to change it."""

    body: Any = field(repr=False)
    source: Location
    line_of: Callable[[FieldPath], int | None] = field(default=lambda path: None, repr=False)

    def at(self, *path: str | int) -> Location:
        """Where a field is, or else the nearest thing that encloses it."""
        return Location(self.source.file, self.line_of(path) or self.source.line)


@dataclass(frozen=True, eq=False)
class Manifest(Document):
    """A Kubernetes object, with the place in the repository that it comes from."""

    body: Json = field(repr=False)

    @cached_property
    def key(self) -> Key:
        return Key.of(self.body)

    @property
    def api_version(self) -> str:
        return str(self.body["apiVersion"])

    def with_metadata(self, **metadata: Any) -> Self:
        """A copy with these metadata fields set; None removes one."""
        merged = {**self.body["metadata"], **metadata}
        return replace(
            self, body={**self.body, "metadata": {k: v for k, v in merged.items() if v is not None}}
        )


@dataclass(frozen=True)
class Revision:
    """A repository as read at one moment."""

    origin: Origin
    commit: str | None
    uncommitted: bool
    config: Config
    documents: tuple[Document, ...]
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Desired:
    """What a revision asks of the cluster."""

    revision: Revision
    manifests: tuple[Manifest, ...]
    pools: Mapping[str, NodePool]
    policies: Mapping[str, FaultPolicy]
    declared_in: Mapping[Key, Document]  # of each pool and policy
    findings: tuple[Finding, ...]

    @property
    def name(self) -> str:
        return self.revision.config.name
