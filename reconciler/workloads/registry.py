"""The list of workload kinds that the reconciler supports.

The list determines which kinds are watched, which RBAC rules are installed, and how pods are counted, checked
for health and grouped for eviction.
"""

from reconciler.core.objects import NODE, GroupKind
from reconciler.workloads.kind import WorkloadKind
from reconciler.workloads.kinds.acjob import AcjobKind
from reconciler.workloads.kinds.cron_job import CronJobKind
from reconciler.workloads.kinds.daemon_set import DaemonSetKind
from reconciler.workloads.kinds.deployment import DeploymentKind
from reconciler.workloads.kinds.job import JobKind
from reconciler.workloads.kinds.leader_worker_set import LeaderWorkerSetKind
from reconciler.workloads.kinds.pod import PodKind
from reconciler.workloads.kinds.replica_set import ReplicaSetKind
from reconciler.workloads.kinds.stateful_set import StatefulSetKind
from reconciler.workloads.kinds.vcjob import VcjobKind

_KINDS: tuple[WorkloadKind, ...] = (
    PodKind(),
    DeploymentKind(),
    ReplicaSetKind(),
    StatefulSetKind(),
    DaemonSetKind(),
    JobKind(),
    CronJobKind(),
    VcjobKind(),
    AcjobKind(),
    LeaderWorkerSetKind(),
)

WORKLOAD_KINDS = {kind.group_kind: kind for kind in _KINDS}
WATCHED_KINDS = {kind.group_kind: kind for kind in _KINDS if kind.replaces_pods}
KINDS_BY_NAME_LABEL = {kind.name_label: kind for kind in _KINDS if kind.name_label}


def is_node_bound(owner: GroupKind) -> bool:
    """Return whether an owner of this kind always recreates a pod on the same node.

    The result is True for a DaemonSet and for a Node. A Node is the owner of the static pods that run on it.
    """
    return owner == NODE or (owner in WORKLOAD_KINDS and WORKLOAD_KINDS[owner].is_node_bound)
