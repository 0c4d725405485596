"""Defines `WorkloadKind`, the base class to implement when you add support for a kind of workload."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from reconciler.ascend.labels import VOLCANO
from reconciler.core.objects import FieldPath, GroupKind, Json, Key, dig, group_of, text_of, value_at
from reconciler.core.resources import Resource
from reconciler.workloads.chip_requests import template_requests_chips
from reconciler.workloads.health import Health, workload_health
from reconciler.workloads.updates import DowntimeCause, RollingUpdate, UpdateState

TEMPLATE, REPLICAS = ("spec", "template"), ("spec", "replicas")
EVICTION_EXIT_CODES = {137, 143}  # of a container that SIGKILL or SIGTERM has stopped
UNKNOWN_HEALTH = Health("unknown", "the object has no Ready condition, so a sync does not wait for it")
SUSPENDED = Health("suspended", "the workload is suspended")
_BUILT_IN_GROUPS = ("", "apps", "batch")
_NO_LABELS: Mapping[str, str] = MappingProxyType({})


class PodSet(NamedTuple):
    """One pod template of a workload, and the number of pods that are created from that template."""

    template_path: FieldPath
    replicas: int
    replicas_path: FieldPath = ()
    role: str = ""  # its name, in a workload that has several templates
    pods_per_replica: int = 1
    group: str = ""  # one replica of each pod set with this name, such as a leader and its workers, is a unit
    # Under Volcano, the pod sets with one `gang` are divided among `gangs` equal PodGroups. 0 means that
    # all the pods of the workload share a PodGroup.
    gang: str = ""
    gangs: int = 0
    labels: Mapping[str, str] = _NO_LABELS  # those that the controller adds to every pod of the set
    # The template, if the controller assembles it from several fields. `template_path` then serves messages.
    template: Json | None = None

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

    def template_in(self, body: Json) -> Any:
        """Return the pod template. In a manifest from git, it can have any type."""
        return value_at(body, self.template_path) if self.template is None else self.template


@dataclass(frozen=True)
class RetryLimit:
    """The maximum number of retries that a job can use before the job fails.

    An eviction uses one retry, like any other loss of a pod.
    """

    field: str  # the name of the setting, for messages
    limit: int
    used: int | None  # None if only the job's pods show the count
    per_pod: bool = False  # each evicted pod uses a retry; otherwise a whole eviction group uses one
    per_job: bool = False  # each Job that loses a pod uses a retry of the workload that owns those Jobs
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
    restarts_failed_jobs: bool = False  # so the retries of the Jobs that it owns do not matter


class EvictionRule(NamedTuple):
    """What the eviction of one of a workload's pods means for the other pods.

    A workload can have several rules, such as one for each role. The first that applies to a pod counts.
    """

    group_labels: tuple[str, ...] = ()  # pods that have equal values for these labels are evicted together
    restarts_group: bool = False  # after one eviction, the controller deletes the rest of that group
    owning_member: Mapping[str, str] = _NO_LABELS  # the labels of a pod whose deletion deletes its group
    fatal_reason: str = ""  # why the eviction of such a pod would end the workload
    unreplaced_reason: str = ""  # why such a pod would get no replacement, and how to change that
    # The labels that identify the pod's nearest owner, if that is not the workload; for `groupBy: owner`.
    owner_labels: tuple[str, ...] = ()
    # The labels of the pods that the rule applies to. A value of None stands for any value.
    selector: Mapping[str, str | None] = _NO_LABELS

    def applies_to(self, labels: Mapping[str, str]) -> bool:
        return all(key in labels and value in (None, labels[key]) for key, value in self.selector.items())

    def is_owning_member(self, labels: Mapping[str, str]) -> bool:
        return bool(self.owning_member) and self.owning_member.items() <= labels.items()


class RayLayout(NamedTuple):
    """The Ray cluster that all the pods of a workload form."""

    is_autoscaled: bool
    max_replicas: tuple[int | None, ...]  # for each pod set, under the autoscaler; None if there is no limit
    serve_config_path: FieldPath = ()  # the field with Ray Serve's configuration, if the kind has one
    entrypoint_path: FieldPath = ()  # the field with the command of a job, if the kind has one


class WorkloadKind(ABC):
    """Describes one kind of workload.

    A subclass has to define only `resource` and `pod_sets`. The defaults describe a controller that owns its
    pods, and replaces each pod separately. The argument `body` can come straight from git, so any of its
    fields might have the wrong type.
    """

    resource: Resource
    aliases: tuple[str, ...] = ()  # other names that `explain` accepts

    # How its pods are recognised.
    name_labels: tuple[str, ...] = ()  # pod labels with its name, if its pods' owners are of unknown kinds
    defers_to_owner = False  # if a controller owns such a workload, that controller counts as the workload
    includes_owned_workloads = False  # the pods of the workloads that it owns count as its own
    starts_independent_workloads = False  # the workloads that it owns count separately
    rules_for_owned_pods: tuple[EvictionRule, ...] = ()  # these come before the rules of those workloads

    # How its pods are moved.
    replaces_pods = True  # it replaces an evicted pod, so fault handling watches this kind
    must_be_read = False  # if the kind cannot be listed, its pods still do not count as those of another
    is_node_bound = False  # a replacement would run on the same node
    reuses_pod_names = False
    can_surge = False  # its ReplicaSets can start a replacement while the old pod still runs

    # How a plan counts its pods.
    is_counted = True  # its pod sets say how many pods need a node now
    # The names of the fields that change its number of pods, and of the lists whose items have pods.
    size_fields: tuple[str, ...] = ("replicas",)
    label_prefixes: tuple[str, ...] = ()  # of the labels that its controller adds to pods
    is_volcano_job = False  # Volcano schedules it by default, and reads its labels as well as its pods'

    # The environment variables in which the controller gives the size of a leader's group.
    group_size_variables: tuple[str, ...] = ()

    # How a sync treats it.
    immutable_fields: tuple[str, ...] = ()  # the common ones in its spec, for a plan that has no API server
    updates_observed_generation = True  # otherwise `status.observedGeneration` can lag for ever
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

    @property
    def implies_mindcluster_volcano(self) -> bool:
        """Whether the scheduler `volcano` is taken to be MindCluster's, if the repository does not say."""
        return self.is_volcano_job or not self.is_custom_resource

    @abstractmethod
    def pod_sets(self, body: Json) -> Iterable[PodSet]:
        """Return the workload's pod templates, each with its number of pods."""

    def health(self, live: Json) -> Health:
        """Return the workload's health, from its status."""
        return workload_health(live, "Ready", if_absent=UNKNOWN_HEALTH)

    def has_finished(self, live: Json) -> bool:
        """Return whether the workload has completed or failed, and will run no more pods."""
        return False

    def ttl_seconds(self, body: Json) -> int | None:
        """Return the workload's time to live (TTL) after it has finished, or None if it has no TTL."""
        seconds = value_at(body, self.ttl_path)
        return seconds if type(seconds) is int else None

    def wanted_pods(self, live: Json) -> int:
        """Return how many pods the controller wants to run now. The result is 0 for a job that has ended."""
        if self.has_finished(live) or self.is_suspended(live):
            return 0
        return sum(pod_set.pods for pod_set in self.pod_sets(live))

    def is_suspended(self, body: Json) -> bool:
        return value_at(body, self.suspend_path) is True

    def pods_per_replica(self, body: Json) -> list[int]:
        """Return how many pods of each pod set belong to one of `spec.replicas`, which autoscalers set.

        The list is empty if that field does not scale the whole workload.
        """

        def pods(replicas: int) -> list[int]:
            resized = body | {"spec": body["spec"] | {"replicas": replicas}}
            return [pod_set.pods for pod_set in self.pod_sets(resized)]

        return pods(1) if isinstance(body.get("spec"), dict) and not any(pods(0)) and any(pods(1)) else []

    def gang_sizes(self, body: Json) -> list[int]:
        """Return, for each pod set, how many pods with chips its PodGroup has. 0 means the whole workload."""
        pod_sets = list(self.pod_sets(body))
        sizes = Counter[str]()
        for pod_set in pod_sets:
            if pod_set.gangs > 0 and template_requests_chips(pod_set.template_in(body)):
                sizes[pod_set.gang] += pod_set.pods // pod_set.gangs
        return [sizes[pod_set.gang] for pod_set in pod_sets]

    def is_group_complete(self, body: Json, size: int) -> bool:
        """Return whether a server that spreads over a group of `size` pods uses exactly those pods."""
        # Without leaders, one server's pods can also be several replicas, or several roles.
        has_leaders = bool(self.group_size_variables)
        return size > 1 and (has_leaders or size == sum(pod_set.pods for pod_set in self.pod_sets(body)))

    def ray_layout(self, body: Json) -> RayLayout | None:
        """Return the Ray cluster that the controller starts in the pods, or None if it starts none."""
        return None

    def runs_on(self, live: Json) -> Key | None:
        """Return the workload in whose pods this unfinished job runs, if the job does not own it."""
        return None

    def template_source(self, body: Json) -> Key | None:
        """Return the object whose `spec.template` the workload uses in place of its own, if there is one."""
        return None

    def external_templates(self, body: Json) -> Iterable[tuple[Key, ...]]:
        """Return what the pod templates are completed from, each as the objects that a reference can mean.

        An empty tuple stands for an object that the controller chooses.
        """
        source = self.template_source(body)
        return [(source,)] if source else []

    def scales_down_source(self, body: Json) -> bool:
        """Return whether the controller scales `template_source` to zero once its own pods are Ready."""
        return False

    def prerequisites(self, body: Json) -> Mapping[str, frozenset[str]]:
        """Return, by role, all the roles that have to complete before that role starts."""
        return {}

    def autoscaled_fields(self, body: Json) -> Iterable[FieldPath]:
        """Return the fields that the kind's own autoscaler edits, and that are not drift. `*` is an index."""
        return ()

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
        return 0 if self.is_suspended(body) else live_pods

    def is_one_group(self, live: Json) -> bool:
        """Return whether all the workload's pods depend on each other, and so are evicted together."""
        return False

    def eviction_rules(self, live: Json) -> Iterable[EvictionRule]:
        """Return which pods are evicted together, and what the controller does after an eviction."""
        return ()

    def is_evictable_unread(self, pod_labels: Mapping[str, str]) -> bool:
        """Return whether a pod is known to be safe to evict, although this kind cannot be listed."""
        return not self.must_be_read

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
        if self.name_labels:
            return {self.name_labels[0]: live["metadata"]["name"]}
        return text_of(dig(live, "spec", "selector", "matchLabels"))


def is_under_any(paths: Collection[FieldPath], *parents: FieldPath) -> bool:
    """Return whether any field path in `paths` starts with one of the field paths in `parents`."""
    return any(path[: len(parent)] == parent for parent in parents for path in paths)
