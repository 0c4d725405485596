"""The list of workload kinds that the reconciler supports.

The list determines which kinds are watched, which RBAC rules are installed, and how pods are counted, checked
for health and grouped for eviction.
"""

from reconciler.core.objects import NODE, GroupKind
from reconciler.workloads.kind import WorkloadKind
from reconciler.workloads.kinds.acjob import AcjobKind
from reconciler.workloads.kinds.clone_set import CloneSetKind
from reconciler.workloads.kinds.cron_job import CronJobKind
from reconciler.workloads.kinds.daemon_set import DaemonSetKind
from reconciler.workloads.kinds.deployment import DeploymentKind
from reconciler.workloads.kinds.infer_service import InferServiceKind, InferServiceSetKind
from reconciler.workloads.kinds.inference_service import (
    KServeLLMServiceKind,
    KServeServiceKind,
    OMEServiceKind,
)
from reconciler.workloads.kinds.job import JobKind
from reconciler.workloads.kinds.job_set import JobSetKind
from reconciler.workloads.kinds.leader_worker_set import LeaderWorkerSetKind
from reconciler.workloads.kinds.model_serving import ModelServingKind
from reconciler.workloads.kinds.mpi_job import MPIJobKind
from reconciler.workloads.kinds.pod import PodKind
from reconciler.workloads.kinds.pytorch_job import PyTorchJobKind
from reconciler.workloads.kinds.ray_cluster import RayClusterKind
from reconciler.workloads.kinds.ray_job import RayJobKind
from reconciler.workloads.kinds.ray_service import RayServiceKind
from reconciler.workloads.kinds.replica_set import ReplicaSetKind
from reconciler.workloads.kinds.role_based_group import RoleBasedGroupKind
from reconciler.workloads.kinds.rollout import RolloutKind
from reconciler.workloads.kinds.stateful_set import StatefulSetKind
from reconciler.workloads.kinds.storm_service import RoleSetKind, StormServiceKind
from reconciler.workloads.kinds.vcjob import VcjobKind

# A pod can have the name labels of several kinds. The kind that comes first here is then its workload.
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
    RoleBasedGroupKind(),
    LeaderWorkerSetKind(),
    ModelServingKind(),
    RoleSetKind(),
    StormServiceKind(),
    RayClusterKind(),
    RayJobKind(),
    RayServiceKind(),
    PyTorchJobKind(),
    MPIJobKind(),
    JobSetKind(),
    InferServiceKind(),
    InferServiceSetKind(),
    RolloutKind(),
    CloneSetKind(),
    KServeLLMServiceKind(),
    KServeServiceKind(),
    OMEServiceKind(),
)

WORKLOAD_KINDS = {kind.group_kind: kind for kind in _KINDS}
WATCHED_KINDS = {kind.group_kind: kind for kind in _KINDS if kind.replaces_pods}
KINDS_BY_NAME_LABEL = {label: kind for kind in _KINDS for label in kind.name_labels}


def is_node_bound(owner: GroupKind) -> bool:
    """Return whether an owner of this kind always recreates a pod on the same node.

    The result is True for a DaemonSet and for a Node. A Node is the owner of the static pods that run on it.
    """
    return owner == NODE or (owner in WORKLOAD_KINDS and WORKLOAD_KINDS[owner].is_node_bound)
