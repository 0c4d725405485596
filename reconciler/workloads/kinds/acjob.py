"""The Ascend Operator's AscendJob, known as an acjob."""

from reconciler.ascend import labels as vendor
from reconciler.core import resources
from reconciler.core.objects import Json, labels_of
from reconciler.workloads.health import number_at
from reconciler.workloads.kind import EvictionCost, RetryLimit
from reconciler.workloads.kinds.kubeflow_job import RUN_POLICY, KubeflowJobKind


class AcjobKind(KubeflowJobKind):
    """Describes an AscendJob: its pods, its health, and the effects of an edit or an eviction."""

    resource = resources.ACJOBS
    aliases = ("acjob",)
    roles_field = "replicaSpecs"
    operator = "the Ascend Operator"
    is_volcano_job = True
    ttl_path = (*RUN_POLICY, "ttlSecondsAfterFinished")
    followed_fields = frozenset()

    def eviction_cost(self, live: Json) -> EvictionCost:
        label = labels_of(live).get(vendor.RETRY_TIMES, "")
        limit = number_at(live, *RUN_POLICY, "backoffLimit", default=int(label) if label.isdecimal() else 0)
        if limit <= 0:  # the Operator then retries without a limit
            return EvictionCost()
        return EvictionCost(retry_limit=RetryLimit("backoffLimit", limit, used=None))

    def retries_before(self, pod: Json) -> str:
        return labels_of(pod).get(vendor.ACJOB_VERSION, "")
