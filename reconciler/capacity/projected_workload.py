"""Predicts the state of each workload of the repository after a sync."""

import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from reconciler.api.documents import Manifest
from reconciler.api.rollout import Rollout
from reconciler.ascend import labels as vendor
from reconciler.ascend.components import DEFAULT_QUEUE, VOLCANO
from reconciler.ascend.releases import Release
from reconciler.capacity.job_stages import JobStages
from reconciler.capacity.template_sources import TemplateSources
from reconciler.cluster.pods import Pod
from reconciler.core import objects, sync_annotations
from reconciler.core.changes import Change
from reconciler.core.objects import FieldPath, Json, Key, annotations_of, dig, scale_target
from reconciler.core.selectors import are_valid_node_terms, is_valid_selector
from reconciler.desired.declared_components import DeclaredComponents
from reconciler.desired.rules.workload_metadata import job_annotations
from reconciler.scheduling.pod_selectors import PodSelectors, label_keys_of, with_anti_affinity_only
from reconciler.scheduling.predicates import (
    has_untolerated_taint,
    matches_node_affinity,
    required_node_terms,
)
from reconciler.workloads.chip_requests import names_npu_resource, requests_chips
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate
from reconciler.workloads.health import number_at
from reconciler.workloads.kind import TEMPLATE
from reconciler.workloads.owner import Owner
from reconciler.workloads.planned_work import RolloutState
from reconciler.workloads.registry import WORKLOAD_KINDS
from reconciler.workloads.updates import RollingUpdate

_MALFORMED_FIELD_ERRORS = (AttributeError, LookupError, TypeError, ValueError)
# The label in which a controller names the version of the pod template.
REVISION_LABELS = {objects.DEPLOYMENT: "pod-template-hash", objects.STATEFUL_SET: "controller-revision-hash"}
# The other labels that controllers add to pods start with one of these.
_CONTROLLER_LABEL_PREFIXES = (
    "apps.kubernetes.io/",
    "batch.kubernetes.io/",
    "controller-uid",
    "group-name",
    "job-name",
    "job-role",
    "replica-index",
    "replica-type",
    "statefulset.kubernetes.io/",
    "training.kubeflow.org/",
    "volcano.sh/",
    *(prefix for kind in WORKLOAD_KINDS.values() for prefix in kind.label_prefixes),
)


@dataclass(frozen=True)
class ProjectedWorkload:
    """The predicted state of one workload after a sync, with the change that the sync makes.

    The workload is either declared in git, or deleted by the sync.
    """

    key: Key
    manifest: Manifest | None  # None if the sync deletes it
    change: Change | None
    # Its number of pods, if that comes from the cluster and not from git: it has ended, or is autoscaled.
    live_size: int | None = None
    base: "ProjectedWorkload | None" = None  # offline: the same workload in the base revision
    adapt_pod: Callable[[Pod], Pod] = lambda pod: pod  # is applied to each sample pod
    volcano_release: Release | None = None  # None if the revision does not declare it
    unknown_template: str = ""  # names what its pods are completed from, if the revision does not have that
    replaced_by: Key | None = None  # the workload whose controller is about to scale this one to zero

    @property
    def restarts(self) -> bool:
        """Whether the sync ends all the workload's current pods."""
        if self.change is None or self.change.action == "create":
            return False
        if self.change.action != "update":
            return True
        if self.declared is None:
            return False
        edited = [field.steps for field in self.change.fields]
        return self.declared.description.edit_restarts_pods(self.declared.manifest.body, edited)

    @property
    def rolling_update(self) -> RollingUpdate | None:
        """The `maxSurge` and `maxUnavailable` of the rolling update, if the sync starts one."""
        is_updated = self.change is not None and self.change.action == "update"
        if not (is_updated and self.restarts and self.declared):
            return None
        return self.declared.description.rolling_update(self.declared.manifest.body, self.replicas)

    @property
    def rollout(self) -> Rollout | None:
        """The settings with which the reconciler replaces a DaemonSet's pods, if it does."""
        state = RolloutState.of(self.manifest.body) if self.manifest else None
        return state.settings if state else None

    @property
    def node_name(self) -> str:
        """The node that a pod template names, so that no scheduler places the pod, or ""."""
        templates = self.declared.templates if self.declared else ()
        names = (dig(template.body, "spec", "nodeName") for template in templates)
        return next((name for name in names if isinstance(name, str)), "")

    @property
    def wave(self) -> int:
        """The workload's sync wave. A workload that is pruned gets a number higher than every wave."""
        return sync_annotations.wave_of(self.manifest.body) if self.manifest else sys.maxsize

    @cached_property
    def declared(self) -> DeclaredWorkload | None:
        """The workload as git declares it.

        The value is None if the sync deletes the workload, or if the workload's kind is unknown.
        """
        return DeclaredWorkload.of(self.manifest) if self.manifest else None

    @cached_property
    def stages(self) -> JobStages:
        return JobStages.of(self.declared) if self.declared else JobStages()

    @property
    def is_counted(self) -> bool:
        """Whether the plan knows how many pods the workload will have after the sync."""
        return self.manifest is None or bool(self.sample_pods)

    @property
    def replicas(self) -> int:
        """The number of pods that the workload has after the sync."""
        return sum(number for _, number in self.sample_pods)

    @cached_property
    def sample_pods(self) -> list[tuple[Pod, int]]:
        """An example pod for each pod template, with the number of pods that the template has after the sync.

        The list is empty if the number of pods is unknown.
        """
        declared = self.declared
        is_counted = declared and declared.description.is_counted
        return self.template_pods if is_counted else []

    @cached_property
    def template_pods(self) -> list[tuple[Pod, int]]:
        """Like `sample_pods`, but also for a kind whose pods the plan does not count, such as a DaemonSet."""
        declared = self.declared
        if declared is None or sync_annotations.is_hook(declared.manifest.body):
            return []
        size = declared.description.planned_pods(declared.manifest.body, self.live_size)
        omitted = self.stages.omitted_roles
        try:
            numbers = _divide(size, declared)
            return [
                (self._sample_pod(template), 0 if template.role in omitted else max(number, 0))
                for template, number in zip(declared.templates, numbers, strict=True)
            ]
        except _MALFORMED_FIELD_ERRORS:
            return []

    @property
    def base_sample_pods(self) -> list[tuple[Pod, int]]:
        """An example pod and the number of pods for each pod template, in the earlier revision.

        The earlier revision is the one that the plan compares with.

        The list is empty unless the plan runs without a cluster.
        """
        return self.base.sample_pods if self.base else []

    @property
    def is_one_job_per_pod(self) -> bool:
        """Whether Volcano schedules each pod of the workload separately, instead of all pods together."""
        return bool(
            self.declared and not self.declared.is_job and job_annotations(self.declared).has_min_available
        )

    @property
    def is_gang(self) -> bool:
        """Whether the workload uses gang scheduling: Volcano starts no pod until it can start all pods."""
        if self.declared is None or self.replicas < 2 or self.is_one_job_per_pod:
            return False
        if not all(template.uses_volcano for template in self.declared.templates):
            return False
        if any(0 < template.gang_size < self.declared.npu_pods for template in self.declared.templates):
            return False
        if self.key.group == "apps" and any(pod.stack != "MindCluster" for pod, _ in self.sample_pods):
            annotations = (
                annotations_of(body)
                for body in (self.declared.manifest.body, self.declared.templates[0].body)
            )
            return any(found.get(vendor.MIN_MEMBER) == str(self.replicas) for found in annotations)
        return dig(self.declared.manifest.body, "spec", "minAvailable") in (None, self.replicas)

    def gang_size(self, pod: Pod) -> int:
        """Return how many pods Volcano schedules together with a pod of the workload, that pod included."""
        templates = self.declared.templates if self.declared else ()
        sizes = (
            template.gang_size
            for template in templates
            if template.controller_labels.items() <= pod.labels.items()
        )
        return next(filter(None, sizes), self.replicas)

    @property
    def queue(self) -> str:
        """The name of the workload's Volcano queue, or "" if Volcano does not schedule the workload."""
        if self.declared is None or not any(template.uses_volcano for template in self.declared.templates):
            return ""
        spec = self.declared.manifest.body.get("spec")
        return str(dig(spec, "queue") or dig(spec, "runPolicy", "schedulingPolicy", "queue") or DEFAULT_QUEUE)

    @property
    def has_claim_templates(self) -> bool:
        return bool(self.manifest and dig(self.manifest.body, "spec", "volumeClaimTemplates"))

    def _sample_pod(self, template: PodTemplate) -> Pod:
        """Return an example of the pods that the workload's controller would create from a template."""
        assert self.declared
        key, declared = self.key, self.declared
        annotations = job_annotations(declared, template)
        metadata = {
            "namespace": key.namespace,
            "name": key.name,
            "uid": f"{key} {template.role}",
            "creationTimestamp": "",
            "labels": {**template.labels, **template.controller_labels},
            "annotations": {**annotations.own, **template.annotations},
        }
        spec = template.body["spec"] | {"nodeSelector": template.node_selector}
        pod = Pod.of({"metadata": metadata, "spec": spec}).inheriting(declared.labels)
        pod = replace(pod, job_annotations=annotations.by_release(self.volcano_release))
        _raise_if_malformed(pod)
        if pod.selector_terms:
            pod = _with_controller_labels(pod, template)
        owner = None if key.group_kind == objects.POD else Owner(key, str(key), declared.manifest.api_version)
        constraints = (
            *pod.constraints,
            *(["its nodeName"] if pod.node else ()),
            *declared.description.unchecked_constraints(declared.manifest.body),
        )
        return self.adapt_pod(
            replace(pod, node="", owner=owner, scheduler=template.scheduler, constraints=constraints)
        )


def project_workloads(
    manifests: Mapping[Key, Manifest], changes: Iterable[Change], live_sizes: Mapping[Key, int]
) -> Iterator[ProjectedWorkload]:
    """Return the predicted state of each workload that a revision declares or deletes.

    `live_sizes` has the number of pods of each workload in the cluster. A workload is left out if the sync
    skips the change to that workload. The pods of that workload then count as staying on their nodes.
    """
    changes_by_key = {change.key: change for change in changes}
    volcano_release = DeclaredComponents.among(manifests.values()).release_of(VOLCANO)
    autoscalers = {
        scale_target(manifest.body): manifest
        for manifest in manifests.values()
        if manifest.key.group_kind == objects.AUTOSCALER
    }
    deletes_an_autoscaler = any(
        change.action == "delete" and change.key.group_kind == objects.AUTOSCALER
        for change in changes_by_key.values()
    )
    sources = TemplateSources(manifests)
    for key in dict.fromkeys([*manifests, *changes_by_key]):
        change, manifest = changes_by_key.get(key), manifests.get(key)
        if change and change.result != "planned":
            continue
        unknown_template = sources.unknown_to(manifest) if manifest else ""
        if manifest:
            manifest, change = _with_borrowed_template(manifest, manifests, changes_by_key)
        if manifest is None and change and change.action == "delete":
            yield ProjectedWorkload(key, None, change)
        elif manifest and (DeclaredWorkload.of(manifest) or asks_for_chips(manifest) or unknown_template):
            may_lose_autoscaler = deletes_an_autoscaler and key not in autoscalers and manifest.ignored
            takes_size_from_git = _sets_size(change) or may_lose_autoscaler
            live_size = None if takes_size_from_git else live_sizes.get(key)
            workload = ProjectedWorkload(
                key,
                manifest,
                change,
                live_size,
                volcano_release=volcano_release,
                unknown_template=unknown_template,
            )
            if key in autoscalers and workload.replicas:
                workload = _clamp_to_autoscaler(workload, autoscalers[key].body)
            if key in sources.successors and workload.replicas:
                workload = replace(workload, live_size=0, replaced_by=sources.successors[key])
            yield workload


def asks_for_chips(manifest: Manifest) -> bool:
    """Return whether an object might create pods that need chips."""
    is_registered = DeclaredWorkload.of(manifest) is not None
    return requests_chips(manifest.body) or (not is_registered and names_npu_resource(manifest.body))


def _with_borrowed_template(
    manifest: Manifest, manifests: Mapping[Key, Manifest], changes: Mapping[Key, Change]
) -> tuple[Manifest, Change | None]:
    """Return a workload and its change, with the pod template that it takes from another object, if any."""
    kind, change = WORKLOAD_KINDS.get(manifest.key.group_kind), changes.get(manifest.key)
    key = kind.template_source(manifest.body) if kind else None
    if key is None or key not in manifests:
        return manifest, change
    spec = manifest.body["spec"] | {"template": dig(manifests[key].body, *TEMPLATE)}
    edits = (
        tuple(field for field in changes[key].fields if field.steps[:2] == TEMPLATE) if key in changes else ()
    )
    if edits:
        change = change or Change("update", manifest.api_version, manifest.key, drift=changes[key].drift)
        change = replace(change, fields=(*change.fields, *edits))
    return replace(manifest, body=manifest.body | {"spec": spec}), change


def _divide(size: int | None, declared: DeclaredWorkload) -> list[int]:
    """Return the number of pods of each template, given their total. Git decides if that is not possible."""
    templates = declared.templates
    if size is not None and (size == 0 or len(templates) == 1):
        return [size] * len(templates)
    per_replica = declared.description.pods_per_replica(declared.manifest.body) if size else []
    if size and per_replica and size % sum(per_replica) == 0:
        return [pods * size // sum(per_replica) for pods in per_replica]
    return [template.pods for template in templates]


def _sets_size(change: Change | None) -> bool:
    """Return whether a change sets the workload's number of pods."""
    if change is None:
        return False
    kind = WORKLOAD_KINDS.get(change.key.group_kind)
    size_fields = kind.size_fields if kind else ()
    return change.action != "update" or any(_last_name(field.steps) in size_fields for field in change.fields)


def _last_name(path: FieldPath) -> str | int:
    """Return the name of the field that a path leads to, or the name of the list if it leads to an item."""
    return path[-2] if isinstance(path[-1], int) else path[-1]


def _clamp_to_autoscaler(workload: ProjectedWorkload, autoscaler: Json) -> ProjectedWorkload:
    assert workload.declared
    pods = sum(workload.declared.description.pods_per_replica(workload.declared.manifest.body)) or 1
    minimum = pods * number_at(autoscaler, "spec", "minReplicas", default=1)
    maximum = pods * number_at(autoscaler, "spec", "maxReplicas", default=1)
    return replace(workload, live_size=max(min(workload.replicas, maximum), minimum))


def _with_controller_labels(pod: Pod, template: PodTemplate) -> Pod:
    """Prepare a sample pod whose affinity or spread constraints may use labels that its controller adds."""
    missing = set(label_keys_of(pod.selector_terms)) - pod.own_labels.keys()
    if unknown := {key for key in missing if key.startswith(_CONTROLLER_LABEL_PREFIXES)}:
        terms = (term for term in pod.anti_affinity_terms if unknown.isdisjoint(label_keys_of([term])))
        pod = with_anti_affinity_only(pod, terms, [f"the pod label {min(unknown)}, which a controller sets"])
    label = REVISION_LABELS.get(template.manifest.key.group_kind)
    if label not in missing:
        return pod
    revision = f"revision {zlib.crc32(repr(template.body).encode())}"
    return replace(pod, labels={**pod.labels, label: revision})


def _raise_if_malformed(pod: Pod) -> None:
    """Raise an exception if a scheduling field of the pod, such as its affinity, has the wrong type.

    The caller handles the exception. Without this check, the exception would be raised later, in the
    scheduling checks.
    """
    if not isinstance(pod.affinity, dict) or not are_valid_node_terms(required_node_terms(pod.affinity)):
        raise ValueError("the node affinity is malformed")
    matches_node_affinity("", pod.node_selector, {}, pod.affinity)
    has_untolerated_taint([{"key": "", "effect": "NoSchedule"}], pod.tolerations)
    if not pod.selector_terms:
        return
    PodSelectors([pod]).are_related(pod, pod)
    for term in pod.selector_terms:
        if not all(is_valid_selector(term.get(field)) for field in ("labelSelector", "namespaceSelector")):
            raise ValueError("a selector is malformed")
    for constraint in pod.spread_constraints:
        if min(constraint["maxSkew"], constraint.get("minDomains") or 1) < 1:
            raise ValueError("maxSkew and minDomains must be positive")
