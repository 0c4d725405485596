"""Counts the pods of a job whose roles run one after another, and so never need their chips together."""

from collections import defaultdict
from typing import NamedTuple, Self

from reconciler.core.objects import dig
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate

_PLACEMENT_FIELDS = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "schedulerName")


class JobStages(NamedTuple):
    """Says which roles the fit leaves out. It checks only the stage that needs the most chips.

    A stage consists of the roles with chips that wait for the same other roles with chips.
    """

    omitted_roles: frozenset[str] = frozenset()
    is_covered: bool = True  # if the checked stage fits, so does the rest of the job

    @classmethod
    def of(cls, workload: DeclaredWorkload) -> Self:
        prerequisites = workload.description.prerequisites(workload.manifest.body)
        if not any(prerequisites.values()):
            return cls()
        templates = [template for template in workload.npu_templates if template.pods]
        roles = frozenset(template.role for template in templates)
        stages = defaultdict(list)
        for template in templates:
            stages[roles & prerequisites[template.role]].append(template)
        if len(stages) < 2:
            return cls()
        largest = max(stages.values(), key=_chips)
        earlier, is_sequence = set[str](), True
        for awaited in sorted(stages, key=len):
            is_sequence = is_sequence and earlier <= awaited
            earlier.update(template.role for template in stages[awaited])
        are_alike = all(_needs(template) == _needs(templates[0]) for template in templates)
        return cls(roles - {template.role for template in largest}, is_sequence and are_alike)


def _chips(stage: list[PodTemplate]) -> int:
    return sum(template.pods * template.npus.total() for template in stage)


def _needs(template: PodTemplate) -> list[object]:
    """Return a value that is equal for templates whose pods need the same of a node."""
    containers = (*template.spec_items("initContainers"), *template.spec_items("containers"))
    claims = [volume.get("persistentVolumeClaim") for _, volume in template.spec_items("volumes")]
    return [
        [container.get("resources") for _, container in containers],
        list(filter(None, claims)),
        *(dig(template.body, "spec", field) for field in _PLACEMENT_FIELDS),
    ]
