"""Reads the pod templates of a manifest.

No API server has validated the manifest, so any field might have the wrong type.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from reconciler.api.documents import Manifest
from reconciler.ascend import labels as vendor
from reconciler.ascend import rank_table
from reconciler.core import objects
from reconciler.core.findings import Location
from reconciler.core.objects import ACJOB, VCJOB, FieldPath, Json, dig, items_of, text_of
from reconciler.workloads.chip_requests import npus_of
from reconciler.workloads.kind import WorkloadKind
from reconciler.workloads.registry import WORKLOAD_KINDS

# The kinds for which the Ascend Operator writes a RankTable, in the order in which it looks up a name.
RANK_TABLE_KINDS = (objects.DEPLOYMENT, VCJOB, objects.STATEFUL_SET, ACJOB)

WORKLOAD_GROUP_KINDS = tuple(WORKLOAD_KINDS)


@dataclass(frozen=True)
class PodTemplate:
    """One pod template of a manifest, with its number of replicas and its position in the manifest."""

    manifest: Manifest
    path: FieldPath
    body: Any
    replicas: int
    replicas_path: FieldPath
    role: str = ""  # its name, in a workload that has several templates
    pods_per_replica: int = 1
    group: str = ""  # one replica of each template with this name is a unit, such as a leader and its workers
    gang_size: int = 0  # the pods with chips in its PodGroup; 0 if all the workload's pods share one
    controller_labels: Mapping[str, str] = field(default_factory=dict)  # the controller adds them to the pods
    gang: str = ""  # only the pods of templates with the same value can share a PodGroup

    @property
    def pods(self) -> int:
        return self.replicas * self.pods_per_replica

    def at(self, *path: str | int) -> Location:
        """Return the file and line of the field at `path` in the pod template."""
        return self.manifest.at(*self.path, *path)

    @cached_property
    def labels(self) -> dict[str, str]:
        return text_of(dig(self.body, "metadata", "labels"))

    @cached_property
    def annotations(self) -> dict[str, str]:
        return text_of(dig(self.body, "metadata", "annotations"))

    @cached_property
    def node_selector(self) -> dict[str, str]:
        return text_of(dig(self.body, "spec", "nodeSelector"))

    def spec_items(self, field: str) -> list[tuple[FieldPath, Json]]:
        """Return the entries of a list field of the pod spec, such as `containers`.

        Each entry is returned together with its field path.
        """
        return [(("spec", field, index), item) for index, item in items_of(dig(self.body, "spec", field))]

    @cached_property
    def npus(self) -> Counter[str]:
        """How many of each NPU resource one pod requests."""
        requested = Counter[str]()
        for _, container in self.spec_items("containers"):
            requested.update(npus_of(container))
        return +requested

    def npu_request_location(self, resource: str) -> Location:
        """Return the file and line where the template requests an NPU resource."""
        path, container = next(
            (path, container)
            for path, container in self.spec_items("containers")
            if resource in npus_of(container)
        )
        section = "limits" if dig(container, "resources", "limits", resource) else "requests"
        return self.at(*path, "resources", section, resource)

    @property
    def scheduler(self) -> str:
        """The name of the scheduler of this template's pods, or "" for the default scheduler."""
        kind = WORKLOAD_KINDS[self.manifest.key.group_kind]
        return str(dig(self.body, "spec", "schedulerName") or kind.default_scheduler(self.manifest.body))

    @property
    def uses_volcano(self) -> bool:
        """Whether Volcano schedules the pods of this template."""
        return self.scheduler == vendor.VOLCANO


@dataclass(frozen=True)
class DeclaredWorkload:
    """A workload that is declared in git, with its pod templates."""

    manifest: Manifest
    templates: tuple[PodTemplate, ...]

    @classmethod
    def of(cls, manifest: Manifest) -> Self | None:
        """Create a `DeclaredWorkload` from a manifest.

        Return None if the manifest's kind is not a supported kind of workload.
        """
        kind = WORKLOAD_KINDS.get(manifest.key.group_kind)
        if kind is None:
            return None
        templates = tuple(
            PodTemplate(
                manifest,
                pod_set.template_path,
                pod_set.template_in(manifest.body),
                pod_set.replicas,
                pod_set.replicas_path,
                pod_set.role,
                pod_set.pods_per_replica,
                pod_set.group,
                gang_size,
                pod_set.labels,
                pod_set.gang,
            )
            for pod_set, gang_size in zip(
                kind.pod_sets(manifest.body), kind.gang_sizes(manifest.body), strict=True
            )
        )
        # The rules have to see a job that has no template, to report that mistake.
        return cls(manifest, templates) if templates or kind.is_volcano_job else None

    @property
    def description(self) -> WorkloadKind:
        """The `WorkloadKind` that describes this workload's kind."""
        return WORKLOAD_KINDS[self.kind]

    @property
    def kind(self) -> objects.GroupKind:
        return self.manifest.key.group_kind

    @property
    def is_job(self) -> bool:
        """Whether the workload is a job that Volcano schedules, such as a vcjob or an acjob.

        The PodGroup of such a job gets the labels of the job object.
        """
        return self.description.is_volcano_job

    @cached_property
    def own_labels(self) -> dict[str, str]:
        """The labels of the workload itself, without the labels of its pod templates."""
        return text_of(objects.labels_of(self.manifest.body))

    @cached_property
    def npu_templates(self) -> list[PodTemplate]:
        return [template for template in self.templates if template.npus]

    @property
    def npu_pods(self) -> int:
        """The number of the workload's pods that request chips."""
        return sum(template.pods for template in self.npu_templates)

    def gang_of(self, template: PodTemplate) -> list[PodTemplate]:
        """Return the templates whose pods Volcano reads as one job with the pods of `template`."""
        return [other for other in self.templates if other.gang == template.gang]

    @cached_property
    def labels(self) -> dict[str, str]:
        """The labels that Volcano reads for this workload.

        These are the labels of the pod templates. For a vcjob or an acjob, the job's own labels are added.
        """
        labels: dict[str, str] = {}
        for template in self.templates:
            labels |= template.labels
        return labels | self.own_labels if self.is_job else labels

    @cached_property
    def has_rank_table(self) -> bool:
        """Whether the Ascend Operator writes a RankTable for the workload, and the pods mount that table.

        A RankTable is the file that lists the chips of all the pods of a distributed job.
        """
        volumes = (volume for template in self.npu_templates for _, volume in template.spec_items("volumes"))
        return (self.kind == ACJOB or vendor.RING_CONTROLLER in self.own_labels) and any(
            volume.get("name") == rank_table.VOLUME
            or str(dig(volume, "configMap", "name")).startswith(rank_table.CONFIG_MAP)
            for volume in volumes
        )

    @property
    def needs_unique_name(self) -> bool:
        """Whether the workload's name must differ from the names of workloads of other kinds.

        The Ascend Operator finds some workloads by name only, and ignores their kind.
        """
        return self.kind == ACJOB or (self.kind in RANK_TABLE_KINDS and self.has_rank_table)

    def label_location(self, label: str) -> Location:
        """Return the file and line where a label is set.

        The workload's own labels are searched first, and then the labels of its pod templates.
        """
        template = next((template for template in self.templates if label in template.labels), None)
        if template and label not in self.own_labels:
            return template.at("metadata", "labels", label)
        return self.manifest.at("metadata", "labels", label)
