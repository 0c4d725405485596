"""Reads the state of the Jobs and DaemonSets through which the reconciler does planned work on nodes."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from pydantic import ValidationError

from reconciler.api.rollout import Rollout
from reconciler.core import well_known
from reconciler.core.objects import Json, annotations_of, dig, labels_of
from reconciler.workloads.health import is_condition_true, number_at

# The API server counts the changes of a DaemonSet's pod template here, and the controller labels each pod.
_TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"
POD_GENERATION_LABEL = "pod-template-generation"
POD_HASH_LABEL = "controller-revision-hash"


@dataclass(frozen=True)
class NodeJobState:
    """The result of a Job that runs a maintenance step or a burn-in test."""

    has_succeeded: bool
    has_failed: bool
    completed_at: float | None = None

    @classmethod
    def of(cls, body: Json) -> Self | None:
        """Return the state of a workload, or None if it is not such a Job."""
        if body["kind"] != "Job" or well_known.NODE_JOB_LABEL not in labels_of(body):
            return None
        has_failed = is_condition_true(body, "Failed")
        completion = dig(body, "status", "completionTime")
        completed_at = datetime.fromisoformat(completion).timestamp() if completion else None
        return cls(is_condition_true(body, "Complete"), has_failed, completed_at)

    @property
    def is_running(self) -> bool:
        return not (self.has_succeeded or self.has_failed)


@dataclass(frozen=True)
class RolloutState:
    """The settings and the state of a DaemonSet whose pods the reconciler replaces."""

    settings: Rollout
    generation: str  # of the pod template
    is_observed: bool  # the DaemonSet's controller has seen the current spec
    has_outdated_pods: bool

    @classmethod
    def of(cls, body: Json) -> Self | None:
        """Return the state of a workload, or None if it is not such a DaemonSet."""
        annotations = annotations_of(body)
        if body["kind"] != "DaemonSet" or dig(body, "spec", "updateStrategy", "type") != "OnDelete":
            return None
        try:
            settings = Rollout.model_validate_json(annotations[well_known.ROLLOUT])
        except (KeyError, ValidationError):  # a sync reverts an annotation that somebody has edited
            return None
        scheduled = number_at(body, "status", "currentNumberScheduled")
        return cls(
            settings,
            generation=annotations.get(_TEMPLATE_GENERATION, ""),
            is_observed=number_at(body, "status", "observedGeneration")
            >= number_at(body, "metadata", "generation"),
            has_outdated_pods=number_at(body, "status", "updatedNumberScheduled") < scheduled,
        )
