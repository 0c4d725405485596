"""Defines `WorkloadKind`, the base class to implement when you add support for a kind of workload."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple, Self

from reconciler.ascend.labels import VOLCANO
from reconciler.core.objects import FieldPath, GroupKind, Json, dig, group_of, text_of, value_at
from reconciler.core.resources import Resource
from reconciler.workloads.health import Health, health_by_condition
from reconciler.workloads.updates import DowntimeCause, RollingUpdate, UpdateState

TEMPLATE, REPLICAS = ("spec", "template"), ("spec", "replicas")
EVICTION_EXIT_CODES = {137, 143}  # of a container that SIGKILL or SIGTERM has stopped
UNKNOWN_HEALTH = Health("unknown", "the object has no Ready condition, so a sync does not wait for it")
_BUILT_IN_GROUPS = ("", "apps", "batch")
_NO_LABELS: Mapping[str, str] = MappingProxyType({})


class PodSet(NamedTuple):
    """One pod template of a workload, and the number of pods that are created from that template."""

    template_path: FieldPath
    replicas: int
    replicas_path: FieldPath = ()
    role: str = ""  # its name, in a workload that has several templates
    pods_per_replica: int = 1
    labels: Mapping[str, str] = _NO_LABELS  # those that the controller adds to every pod of the set

    @classmethod
    def at(
        cls,
        body: Json,
        template_path: FieldPath,
        replicas_path: FieldPath,
        *,
        default: int = 1,
        role: str = "",
    ) -> Self:
        """Create a `PodSet` whose number of replicas is read from the field at `replicas_path` in `body`."""
        replicas = value_at(body, replicas_path)
        return cls(template_path, replicas if type(replicas) is int else default, replicas_path, role)

    @property
    def pods(self) -> int:
        return self.replicas * self.pods_per_replica


@dataclass(frozen=True)
class RetryLimit:
    """The maximum number of retries that a job can use before the job fails.

    An eviction uses one retry, like any other loss of a pod.
    """

    field: str  # the name of the setting, for messages
    limit: int
    used: int | None  # None if only the job's pods show the count
    per_pod: bool = False  # each evicted pod uses a retry; otherwise a whole eviction group uses one
    per_index: bool = False  # each pod index has a count of its own
    ignores_evictions: bool = False
    counts_terminating_pods: bool = False  # otherwise a pod counts only once it is gone


@dataclass(frozen=True)
class EvictionCost:
    """The consequences for a workload when one of its pods is evicted.

    An eviction can restart all the pods, use one of a job's retries, or end the workload. The default values
    mean that the controller only replaces the evicted pod.
    """

    restarts_all_pods: bool = False
    retry_limit: RetryLimit | None = None
    restarts: int = 0  # how often the controller has restarted the job so far
    fatal_reason: str = ""  # why an eviction would end the workload


class EvictionRule(NamedTuple):
    """What the eviction of one of a workload's pods means for the other pods."""

    group_labels: tuple[str, ...] = ()  # pods that have equal values for these labels are evicted together
    restarts_group: bool = False  # after one eviction, the controller deletes the rest of that group


class WorkloadKind(ABC):
    """Describes one kind of workload.

    A subclass has to define only `resource` and `pod_sets`. The defaults describe a controller that owns its
    pods, and replaces each pod separately. The argument `body` can come straight from git, so any of its
    fields might have the wrong type.
    """

    resource: Resource
    aliases: tuple[str, ...] = ()  # other names that `explain` accepts

    # How its pods are recognised.
    name_label = ""  # the pod label with the workload's name, if the workload is not its pods' direct owner
    defers_to_owner = False  # if a controller owns such a workload, that controller counts as the workload
    starts_independent_workloads = False  # the workloads that it owns do not depend on each other

    # How its pods are moved.
    replaces_pods = True  # it replaces an evicted pod, so fault handling watches this kind
    is_node_bound = False  # a replacement would run on the same node
    reuses_pod_names = False
    can_surge = False  # its ReplicaSets can start a replacement while the old pod still runs

    # How a plan counts its pods.
    is_counted = True  # its pod sets say how many pods need a node now
    size_fields: tuple[str, ...] = ("replicas",)  # the names of the fields that change its number of pods
    is_volcano_job = False  # Volcano schedules it by default, and reads its labels as well as its pods'

    # How a sync treats it.
    immutable_fields: tuple[str, ...] = ()  # the common ones in its spec, for a plan that has no API server
    completion_reason = ""  # the reason in its health once it has completed; a hook waits for that
    # If its controller reads most of the spec only once: the fields that it still follows. `*` is an index.
    followed_fields: frozenset[str] | None = None
    ttl_path: FieldPath = ()  # the field that says how many seconds after its end the workload is deleted
    suspend_path: FieldPath = ()  # the field through which a queue, such as Kueue, starts and stops it

    @property
    def group_kind(self) -> GroupKind:
        return group_of(self.resource.api_version), self.resource.kind

    @property
    def name(self) -> str:
        """The name that the command `reconciler explain` shows for the kind."""
        return self.resource.kind.lower()

    @property
    def is_custom_resource(self) -> bool:
        return self.group_kind[0] not in _BUILT_IN_GROUPS

    @abstractmethod
    def pod_sets(self, body: Json) -> Iterable[PodSet]:
        """Return the workload's pod templates, each with its number of pods."""

    def health(self, live: Json) -> Health:
        """Return the workload's health, from its status."""
        return health_by_condition(live, "Ready", if_absent=UNKNOWN_HEALTH)

    def has_finished(self, live: Json) -> bool:
        """Return whether the workload has completed or failed, and will run no more pods."""
        return False

    def ttl_seconds(self, body: Json) -> int | None:
        """Return the workload's time to live (TTL) after it has finished, or None if it has no TTL."""
        seconds = value_at(body, self.ttl_path)
        return seconds if type(seconds) is int else None

    def wanted_pods(self, live: Json) -> int:
        """Return how many pods the controller wants to run now. The result is 0 for a job that has ended."""
        return sum(pod_set.pods for pod_set in self.pod_sets(live))

    def default_scheduler(self, body: Json) -> str:
        """Return the scheduler that the controller sets on pods whose template names none, or ""."""
        return str(dig(body, "spec", "schedulerName") or VOLCANO) if self.is_volcano_job else ""

    def unchecked_constraints(self, body: Json) -> Iterable[str]:
        """Name the settings that restrict where the pods run, but that are in no pod template."""
        return ()

    def planned_pods(self, body: Json, live_pods: int | None) -> int | None:
        """Return how many pods the workload will have after a sync.

        If the result is None, the caller uses the numbers from `pod_sets`. `live_pods` is the workload's
        current number of pods in the cluster. `live_pods` is None if the number has to come from git.
        """
        return live_pods

    def is_one_group(self, live: Json) -> bool:
        """Return whether all the workload's pods depend on each other, and so are evicted together."""
        return False

    def eviction_rule(self, live: Json) -> EvictionRule:
        """Return which pods are evicted together, and what the controller does after an eviction."""
        return EvictionRule()

    def eviction_cost(self, live: Json) -> EvictionCost:
        """Return the consequences for the workload `live` if one of its pods is evicted.

        The result says whether the eviction restarts all the pods, uses one of a job's retries, or ends the
        workload.
        """
        return EvictionCost()

    def changed_pod_spec(self, live: Json) -> Json | None:
        """Return the pod spec of a replacement pod, if that spec might differ from the running pods' spec.

        Return None if a replacement gets the same spec.
        """
        return None

    def update_state(self, live: Json) -> UpdateState:
        """Return how the workload replaces its pods. Only a kind that `can_surge` has to say."""
        return UpdateState()

    def starts_pods_in_order(self, live: Json) -> bool:
        """Return whether a pod is created only when all the pods with a lower ordinal are Ready."""
        return False

    def retries_before(self, pod: Json) -> str:
        """Return how many retries the job had used when this pod was created.

        The result is the text of a label or an annotation of the pod, or "" if the pod has none.
        """
        return ""

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        """Return whether the controller replaces the running pods after an edit of the fields in `edited`."""
        return is_under_any(edited, *(pod_set.template_path for pod_set in self.pod_sets(body)))

    def rolling_update(self, body: Json, replicas: int) -> RollingUpdate | None:
        """Return the `maxSurge` and `maxUnavailable` of the workload's rolling update.

        Return None if an update never needs chips for new pods while the old pods still run.
        """
        return None

    def update_downtime(self, body: Json) -> DowntimeCause | None:
        """Return why an edit of the pod templates leaves a custom workload with no Ready replica, or None."""
        return None

    def pod_selector(self, live: Json) -> Mapping[str, str]:
        """Return labels that select the workload's pods."""
        if self.name_label:
            return {self.name_label: live["metadata"]["name"]}
        return text_of(dig(live, "spec", "selector", "matchLabels"))


def is_under_any(paths: Collection[FieldPath], *parents: FieldPath) -> bool:
    """Return whether any field path in `paths` starts with one of the field paths in `parents`."""
    return any(path[: len(parent)] == parent for parent in parents for path in paths)
