"""Rule `annotation-value`: the reconciler's own annotations must have valid values."""

import re
from collections.abc import Iterator

from reconciler.api.documents import Manifest
from reconciler.api.value_types import POINTER
from reconciler.core import sync_annotations, well_known
from reconciler.core.findings import Finding
from reconciler.core.objects import annotations_of
from reconciler.core.wording import suggestion
from reconciler.desired.rules.rule import ANY_OBJECT, Rule

_ALLOWED_VALUES = {
    well_known.FAULT_SCHEDULING: ("grace", "force", "off"),
    well_known.PRUNE: ("enabled", "disabled"),
    well_known.RECREATE: ("enabled", "disabled"),
}


def check_object(manifest: Manifest) -> Iterator[Finding]:
    for key, value in annotations_of(manifest.body).items():
        if key in _ALLOWED_VALUES and value not in _ALLOWED_VALUES[key]:
            fix = suggestion(value or "", _ALLOWED_VALUES[key])
            message = f"the annotation {key} has an unknown value; {fix}"
            yield RULE.error(message, manifest.at("metadata", "annotations", key))
        elif key == well_known.IGNORE:
            pointers = sync_annotations.values_of(manifest.body, key)
            if not all(re.fullmatch(POINTER, pointer) for pointer in pointers):
                message = (
                    f"the annotation {key} must be a comma-separated list of JSON pointers; "
                    "write each field like /spec/replicas"
                )
                yield RULE.error(message, manifest.at("metadata", "annotations", key))


RULE = Rule(
    id="annotation-value",
    topic=ANY_OBJECT,
    error_when="One of the reconciler's own annotations (`npu-reconciler.dev/...`) has an invalid value",
    check_object=check_object,
)
