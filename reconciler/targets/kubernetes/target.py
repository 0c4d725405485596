"""Implements the `Target` interface for Kubernetes: the operations that need no connection to a cluster."""

from collections.abc import Callable, Mapping, Sequence

from reconciler.api.documents import Document
from reconciler.api.models import Declaration
from reconciler.api.node_pool import NodePool
from reconciler.core.changes import KUBERNETES, Change
from reconciler.core.findings import Finding
from reconciler.desired.model import Desired
from reconciler.targets.outcome import Outcome
from reconciler.targets.target import ImportedFiles, Target


class KubernetesTarget(Target):
    """The `Target` implementation for Kubernetes, which is the default target of a sync.

    The methods `render` and `check` do nothing, because the package `reconciler.desired` already renders and
    checks Kubernetes objects.
    """

    name = KUBERNETES
    title = "Kubernetes"
    suspension_effect = "no pod is moved, and no more chips are isolated"
    kinds: Mapping[str, type[Declaration]] = {}
    exporters: Mapping[str, Callable[[Desired], str]] = {}
    importers: Mapping[str, Callable[[Document], ImportedFiles]] = {}

    def render(
        self,
        declarations: Sequence[tuple[Document, Declaration]],
        pools: Mapping[str, NodePool],
        findings: list[Finding],
    ) -> None:
        return None

    def check(self, desired: Desired) -> list[Finding]:
        return []

    def check_selected(self, desired: Desired, *, is_selected: bool) -> None:
        """Do nothing, because a command cannot leave out Kubernetes by mistake.

        A command connects to Kubernetes automatically whenever the revision needs Kubernetes.
        """

    def changes_between(self, base: Desired, desired: Desired) -> list[Change]:
        from reconciler.targets.kubernetes.diff.between_revisions import changes_between

        return changes_between(base, desired)

    def review_offline(self, base: Desired, desired: Desired, outcome: Outcome) -> None:
        from reconciler.targets.kubernetes.capacity_review_offline import review_offline

        if desired.is_for_kubernetes:
            review_offline(base, desired, outcome)


KUBERNETES_TARGET: Target = KubernetesTarget()
