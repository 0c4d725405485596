"""The settings of a Job that the reconciler runs on one node, for a maintenance step or a burn-in test."""

from typing import Any

from pydantic import Field, field_validator

from reconciler.api.models import StrictModel
from reconciler.api.value_types import Timeout
from reconciler.core.objects import dig


class NodeJob(StrictModel):
    """The pod template and the time limit of a Job that is pinned to one node."""

    timeout: Timeout = Field(default=1800.0, description="The time limit for the Job. Default: 30m.")
    template: dict[str, Any] = Field(
        description="A pod template. The pod is pinned to the node, and tolerates all taints."
    )

    @field_validator("template")
    @classmethod
    def _check_template(cls, template: dict[str, Any]) -> dict[str, Any]:
        containers = dig(template, "spec", "containers")
        if not (
            isinstance(containers, list)
            and containers
            and all(dig(container, "name") and dig(container, "image") for container in containers)
        ):
            raise ValueError("the template needs spec.containers; give each container a name and an image")
        if template["spec"].get("nodeName"):
            raise ValueError("the template sets spec.nodeName, but the reconciler sets the node; remove it")
        if (policy := template["spec"].get("restartPolicy") or "Never") != "Never":
            raise ValueError(
                f"restartPolicy {policy} could run the Job's containers twice; remove it, or write Never"
            )
        mappings = [
            template.get("metadata"),
            *(dig(template, "metadata", field) for field in ("labels", "annotations")),
            *(container.get("resources") for container in containers),
            *(
                dig(container, "resources", field)
                for container in containers
                for field in ("limits", "requests")
            ),
        ]
        if not all(isinstance(value, dict | None) for value in mappings):
            raise ValueError(
                "metadata, labels, annotations, resources, limits and requests must be mappings; "
                "write them as `key: value`"
            )
        return template
