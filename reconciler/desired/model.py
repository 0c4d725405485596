"""What a repository holds, before and after rendering."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from reconciler.api.documents import Document, Manifest
from reconciler.api.kinds import Config, NodePool
from reconciler.api.policies import FaultPolicy, Policy
from reconciler.core.findings import Finding
from reconciler.core.objects import Key
from reconciler.state.inventory import Origin
from reconciler.targets.slurm.items import DesiredSlurm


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


@dataclass(frozen=True)
class Desired:
    """What a revision asks of the cluster."""

    revision: Revision
    manifests: tuple[Manifest, ...]
    pools: Mapping[str, NodePool]
    policies: Mapping[Key, Policy]
    declared_in: Mapping[Key, Document]  # of each pool and policy
    findings: tuple[Finding, ...]
    slurm: DesiredSlurm | None = None

    @property
    def name(self) -> str:
        return self.revision.config.name

    @property
    def needs_kubernetes(self) -> bool:
        return bool(self.manifests) or any(isinstance(each, FaultPolicy) for each in self.policies.values())

    @property
    def is_slurm_alone(self) -> bool:
        return self.slurm is not None and not self.needs_kubernetes

    @property
    def size(self) -> int:
        return len(self.manifests) + len(self.slurm.items if self.slurm else ())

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
