"""The pods that a manifest would make. No server has seen it yet, so any field may have any shape."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from reconciler.api.documents import Manifest
from reconciler.ascend import labels as vendor
from reconciler.ascend import rank_table
from reconciler.ascend.chips import is_npu_resource
from reconciler.core import objects
from reconciler.core.findings import Location
from reconciler.core.objects import ACJOB, VCJOB, FieldPath, Json, dig, items_of, text_of

OPERATED = (objects.DEPLOYMENT, VCJOB, objects.STATEFUL_SET, ACJOB)  # in the order of the Operator's lookup

_TEMPLATE = ("spec", "template")
_LWS = ("spec", "leaderWorkerTemplate")
# Where the pod template is, and the field that says how many there are.
_SINGLE: Mapping[objects.GroupKind, tuple[tuple[str, ...], tuple[str, ...]]] = {
    objects.POD: ((), ()),
    objects.DAEMON_SET: (_TEMPLATE, ()),
    objects.DEPLOYMENT: (_TEMPLATE, ("spec", "replicas")),
    objects.REPLICA_SET: (_TEMPLATE, ("spec", "replicas")),
    objects.STATEFUL_SET: (_TEMPLATE, ("spec", "replicas")),
    objects.JOB: (_TEMPLATE, ("spec", "parallelism")),
    objects.CRON_JOB: (("spec", "jobTemplate", *_TEMPLATE), ("spec", "jobTemplate", "spec", "parallelism")),
}
POD_MAKERS = (*_SINGLE, VCJOB, ACJOB, objects.LEADER_WORKER_SET)


@dataclass(frozen=True)
class PodTemplate:
    manifest: Manifest
    path: FieldPath
    body: Any
    replicas: int
    replicas_path: FieldPath
    role: str = ""  # an acjob's, or the name of a vcjob's task

    def at(self, *path: str | int) -> Location:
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

    def listed(self, field: str) -> list[tuple[FieldPath, Json]]:
        """Its containers or volumes, each with its path within the template."""
        return [(("spec", field, index), each) for index, each in items_of(dig(self.body, "spec", field))]

    @cached_property
    def npus(self) -> Counter[str]:
        asked = Counter[str]()
        for _, container in self.listed("containers"):
            asked.update(npus_of(container))
        return +asked

    def at_npus(self, resource: str) -> Location:
        path, container = next(each for each in self.listed("containers") if resource in npus_of(each[1]))
        bound = "limits" if dig(container, "resources", "limits", resource) else "requests"
        return self.at(*path, "resources", bound, resource)

    @property
    def under_volcano(self) -> bool:
        scheduler = dig(self.body, "spec", "schedulerName")
        if self.manifest.key.group_kind in (VCJOB, ACJOB):
            scheduler = scheduler or dig(self.manifest.body, "spec", "schedulerName") or vendor.VOLCANO
        return bool(scheduler == vendor.VOLCANO)


@dataclass(frozen=True)
class DeclaredWorkload:
    manifest: Manifest
    templates: tuple[PodTemplate, ...]

    @classmethod
    def of(cls, manifest: Manifest) -> Self | None:
        templates = tuple(_templates(manifest))
        return cls(manifest, templates) if templates or manifest.key.group_kind in (VCJOB, ACJOB) else None

    @property
    def kind(self) -> objects.GroupKind:
        return self.manifest.key.group_kind

    @property
    def is_job(self) -> bool:
        """Whether its PodGroup takes its own labels."""
        return self.kind in (VCJOB, ACJOB)

    @cached_property
    def own_labels(self) -> dict[str, str]:
        return text_of(objects.labels_of(self.manifest.body))

    @cached_property
    def npu_templates(self) -> list[PodTemplate]:
        return [template for template in self.templates if template.npus]

    @property
    def npu_pods(self) -> int:
        return sum(template.replicas for template in self.npu_templates)

    @cached_property
    def labels(self) -> dict[str, str]:
        """As Volcano sees them."""
        own = self.own_labels if self.is_job else {}
        return {
            key: value for each in (*(t.labels for t in self.templates), own) for key, value in each.items()
        }

    @cached_property
    def annotations(self) -> dict[str, str]:
        """As Volcano sees them."""
        own = text_of(objects.annotations_of(self.manifest.body))
        both = {
            key: value
            for each in (own, *(t.annotations for t in self.templates))
            for key, value in each.items()
        }
        return own if self.kind == objects.DEPLOYMENT and vendor.MIN_AVAILABLE not in both else both

    @cached_property
    def has_rank_table(self) -> bool:
        """Whether the Operator writes one for it, and its pods mount it."""
        volumes = (volume for template in self.npu_templates for _, volume in template.listed("volumes"))
        return (self.kind == ACJOB or vendor.RING_CONTROLLER in self.own_labels) and any(
            each.get("name") == rank_table.VOLUME
            or str(dig(each, "configMap", "name")).startswith(rank_table.CONFIG_MAP)
            for each in volumes
        )

    @property
    def needs_its_name(self) -> bool:
        """The Operator looks a workload up by name alone, through the kinds that it serves."""
        return self.kind == ACJOB or (self.kind in OPERATED and self.has_rank_table)

    def at_label(self, label: str) -> Location:
        bearer = next((each for each in self.templates if label in each.labels), None)
        return (bearer if bearer and label not in self.own_labels else self.manifest).at(
            "metadata", "labels", label
        )


def npus_of(container: Json) -> dict[str, int]:
    asked = {
        **text_of(dig(container, "resources", "requests")),
        **text_of(dig(container, "resources", "limits")),
    }
    return {
        resource: int(amount)
        for resource, amount in asked.items()
        if is_npu_resource(resource) and amount.isascii() and amount.isdecimal() and len(amount) < 20
    }


def _templates(manifest: Manifest) -> Iterator[PodTemplate]:
    def template(path: FieldPath, replicas: FieldPath, unset: int = 1, role: str = "") -> PodTemplate:
        number = objects.value_at(manifest.body, replicas) if replicas else None
        body = objects.value_at(manifest.body, path)
        return PodTemplate(manifest, path, body, number if type(number) is int else unset, replicas, role)

    kind, spec = manifest.key.group_kind, manifest.body.get("spec")
    if kind in _SINGLE:
        yield template(*_SINGLE[kind])
    elif kind == VCJOB:
        for index, task in items_of(dig(spec, "tasks")):
            at = ("spec", "tasks", index)
            yield template((*at, "template"), (*at, "replicas"), 0, str(task.get("name", "")))
    elif kind == ACJOB and isinstance(roles := dig(spec, "replicaSpecs"), dict):
        for role in roles:
            yield template(
                ("spec", "replicaSpecs", role, "template"),
                ("spec", "replicaSpecs", role, "replicas"),
                1,
                role,
            )
    elif kind == objects.LEADER_WORKER_SET:
        for part in ("leaderTemplate", "workerTemplate"):
            if dig(manifest.body, *_LWS, part):
                yield template((*_LWS, part), ("spec", "replicas"), role=part)
