"""What a repository holds, before and after rendering."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from reconciler.api.documents import Document, Manifest
from reconciler.api.kinds import Config, NodePool
from reconciler.api.models import Declaration
from reconciler.api.policies import FaultPolicy, Policy
from reconciler.core.findings import Finding
from reconciler.core.objects import Key
from reconciler.state.inventory import Origin


@dataclass(frozen=True)
class Revision:
    """A repository as read at one moment."""

    origin: Origin
    commit: str | None
    uncommitted: bool
    config: Config
    documents: tuple[Document, ...]
    findings: tuple[Finding, ...] = ()
    attachments: Mapping[str, tuple[Document, ...]] = field(default_factory=dict)  # files that our kinds name
    pinned_over: str | None = None  # the commit that a rollback keeps out
    folder: str = ""  # REPO's path within its git repository
    units: Mapping[str, bool] = field(
        default_factory=dict
    )  # kustomizations and charts: whether each is built alone

    @property
    def bases(self) -> tuple[str, ...]:
        return tuple(sorted(file for file, alone in self.units.items() if not alone))


def revision_name(commit: str | None, uncommitted: bool) -> str:
    if commit is None:
        return "the working tree"
    return f"{commit[:7]} with uncommitted changes" if uncommitted else commit[:7]


class TargetState(Protocol):
    """What a revision declares through the kinds of one target. Only that target knows its content."""

    @property
    def size(self) -> int:
        """The number of objects that it declares."""

    @property
    def pools(self) -> Collection[str]:
        """The NodePools that the target uses. Their nodes need not be in Kubernetes."""


@dataclass(frozen=True)
class Desired:
    """What a revision asks of the cluster."""

    revision: Revision
    manifests: tuple[Manifest, ...]
    pools: Mapping[str, NodePool]
    policies: Mapping[Key, Policy]
    declared_in: Mapping[Key, Document]  # of each pool and policy
    findings: tuple[Finding, ...]
    targets: Mapping[str, TargetState] = field(default_factory=dict)  # by the target's name

    @property
    def name(self) -> str:
        return self.revision.config.name

    @property
    def needs_kubernetes(self) -> bool:
        return bool(self.manifests) or any(isinstance(each, FaultPolicy) for each in self.policies.values())

    @property
    def is_for_kubernetes(self) -> bool:
        """Whether its pools and policies apply to Kubernetes, and not only to other targets."""
        return self.needs_kubernetes or not self.targets

    @property
    def size(self) -> int:
        return len(self.manifests) + sum(state.size for state in self.targets.values())

    @cached_property
    def by_kind(self) -> Mapping[tuple[str, str], Sequence[Manifest]]:
        """By apiVersion and kind."""
        groups = defaultdict(list)
        for manifest in self.manifests:
            groups[manifest.api_version, manifest.key.kind].append(manifest)
        return dict(groups)

    @property
    def declarations(self) -> dict[Key, NodePool | Policy]:
        return {**{pool.key: pool for pool in self.pools.values()}, **self.policies}


class TargetKinds(Protocol):
    """The kinds that a target adds to a repository. This is the part of a `Target` that loading needs."""

    name: str
    kinds: Mapping[str, type[Declaration]]

    def render(
        self,
        declarations: Sequence[tuple[Document, Declaration]],
        pools: Mapping[str, NodePool],
        findings: list[Finding],
    ) -> TargetState | None:
        """Render the declarations that are of this target's kinds. Return None if there are none."""

    def check(self, desired: Desired) -> list[Finding]:
        """Run the validation rules of this target's kinds."""
