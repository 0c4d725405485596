"""Says where each release of MindCluster's Volcano reads the annotations of a workload."""

from collections.abc import Mapping
from typing import NamedTuple

from reconciler.ascend import labels
from reconciler.ascend.releases import V26_0, Release, possible_releases
from reconciler.core.objects import (
    CRON_JOB,
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    REPLICA_SET,
    STATEFUL_SET,
    GroupKind,
)

_WITH_REPLICA_SET = (DEPLOYMENT, REPLICA_SET)
# Volcano's own controller creates the PodGroups of these kinds, and copies none of MindCluster's annotations.
_WITH_BARE_POD_GROUP = (*_WITH_REPLICA_SET, STATEFUL_SET, DAEMON_SET, JOB, CRON_JOB)

AnnotationsByRelease = Mapping[Release, Mapping[str, str]]


class JobAnnotations(NamedTuple):
    """The annotations of a workload itself, and those of its pods."""

    kind: GroupKind
    own: Mapping[str, str]
    of_pods: Mapping[str, str]

    @property
    def written(self) -> dict[str, str]:
        """All the annotations, whether or not Volcano reads them."""
        return {**self.of_pods, **self.own}

    def ignores_pods(self, release: Release) -> bool:
        """Return whether Volcano reads only the workload's own annotations."""
        return release < V26_0 and self.kind in _WITH_REPLICA_SET and labels.MIN_AVAILABLE not in self.of_pods

    def read_by(self, release: Release) -> Mapping[str, str]:
        """Return the annotations that a release of Volcano acts on."""
        if self.ignores_pods(release):
            return self.own
        return self.of_pods if self.kind in _WITH_BARE_POD_GROUP else self.written

    def by_release(self, declared: Release | None) -> AnnotationsByRelease:
        """Return what the declared release reads, or what each release reads if none is declared."""
        return {release: self.read_by(release) for release in possible_releases(declared)}

    @property
    def has_min_available(self) -> bool:
        """Whether the annotation that sets the size of the gang takes effect. All releases agree on that."""
        return labels.MIN_AVAILABLE in self.read_by(V26_0)
