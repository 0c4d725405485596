"""Rule `fault-scheduling`: the label or annotation that turns on rescheduling must be set correctly.

The value must be valid. The label or annotation must also be in the right `metadata` block: that of the
workload itself, or that of a pod template.
"""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.core import well_known
from reconciler.core.findings import Finding
from reconciler.core.objects import ACJOB, annotations_of
from reconciler.core.wording import suggestion
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import requests_of
from reconciler.desired.rules.rule import RESCHEDULING, Rule
from reconciler.desired.rules.workload_metadata import MetadataBlock, metadata_blocks
from reconciler.workloads.declared import DeclaredWorkload

_LABEL = vendor.FAULT_SCHEDULING
_OUR_ANNOTATION = well_known.FAULT_SCHEDULING
_MODES = ("grace", "force", "off")
_EXTERNAL_MODES = ("external-grace", "external-force")
_UNQUOTED_OFF = "False"  # the rule `schema` reports it
_MISPLACED = (
    f"{_OUR_ANNOTATION} has no effect on a pod template; move this annotation to "
    "the workload's own annotations"
)


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    if not workload.npu_templates:
        return
    if not requests_of(workload):
        yield from _check_other_stack(workload)
        return
    first_value: str | None = None
    for metadata in metadata_blocks(workload):
        if _LABEL in metadata.annotations:
            message = f"{_LABEL} has no effect as an annotation; move it to the labels"
            yield RULE.error(message, metadata.at("annotations", _LABEL))
        if _OUR_ANNOTATION in metadata.annotations and not metadata.is_top_level:
            yield RULE.error(_MISPLACED, metadata.at("annotations", _OUR_ANNOTATION))
        if _LABEL in metadata.labels:
            yield from _check_value(workload, metadata, first_value)
            if first_value is None:
                first_value = metadata.labels[_LABEL]
    yield from _check_position(workload)


def _check_other_stack(workload: DeclaredWorkload) -> Iterator[Finding]:
    """Check a workload of HAMi or Huawei Cloud, where nothing but the reconciler reads these settings."""
    for metadata in metadata_blocks(workload):
        if _OUR_ANNOTATION in metadata.annotations and not metadata.is_top_level:
            yield RULE.warning(_MISPLACED, metadata.at("annotations", _OUR_ANNOTATION))


def _check_value(
    workload: DeclaredWorkload, metadata: MetadataBlock, first_value: str | None
) -> Iterator[Finding]:
    """Check the value of the label `fault-scheduling` in one `metadata` block of the workload.

    `first_value` is the label's value in an earlier block, if there is one. The two values must be equal.
    """
    value = metadata.labels[_LABEL]
    if value in _EXTERNAL_MODES:
        message = (
            f"the label {_LABEL}: {value} needs MindCluster v26, in which the Infer Operator reschedules the "
            "pod; with an earlier version, set the label to `grace` or `force`"
        )
        yield RULE.warning(message, metadata.at("labels", _LABEL))
    elif value not in (*_MODES, _UNQUOTED_OFF):
        message = (
            f"the label {_LABEL} has an unknown value, which turns rescheduling off; "
            f"{suggestion(value, _MODES)}"
        )
        yield RULE.error(message, metadata.at("labels", _LABEL))
    elif first_value in _MODES and value != first_value:
        message = (
            f"{workload.manifest.key} sets {_LABEL} to both {first_value} and {value}, "
            "which turns rescheduling off; keep one value"
        )
        yield RULE.error(message, metadata.at("labels", _LABEL))


def _check_position(workload: DeclaredWorkload) -> Iterator[Finding]:
    """Report rescheduling labels and annotations that have no effect.

    A label has no effect if it is in the wrong part of the workload. The reconciler's annotation has no
    effect if the label `fault-scheduling` overrides the annotation.
    """
    manifest, own_labels, volcano_labels = workload.manifest, workload.own_labels, workload.labels
    if _LABEL in own_labels and _LABEL not in volcano_labels:
        message = (
            f"Volcano does not read {_LABEL} from a {manifest.key.kind}'s own labels; move the label to the "
            f"pod template's labels, or use the annotation {_OUR_ANNOTATION} instead"
        )
        yield RULE.error(message, manifest.at("metadata", "labels", _LABEL))
    if _LABEL in volcano_labels and _OUR_ANNOTATION in annotations_of(manifest.body):
        message = (
            f"the label {_LABEL} of {manifest.key} overrides the annotation {_OUR_ANNOTATION}; "
            "keep one of the two"
        )
        yield RULE.warning(message, manifest.at("metadata", "annotations", _OUR_ANNOTATION))
    wants_retries = workload.kind == ACJOB and vendor.RETRY_TIMES in volcano_labels
    if wants_retries and not own_labels.keys() >= {_LABEL, vendor.RETRY_TIMES}:
        message = (
            f"the Ascend Operator restarts a crashed acjob only if {vendor.RETRY_TIMES} and {_LABEL} are "
            "both in the acjob's own labels; put both labels there"
        )
        yield RULE.warning(message, workload.label_location(vendor.RETRY_TIMES))


RULE = Rule(
    id="fault-scheduling",
    topic=RESCHEDULING,
    error_when=(
        "The `fault-scheduling` label has an unknown value, or two different values in one workload. Or "
        "that label or the annotation of the same name is in a place where it has no effect"
    ),
    warning_when=(
        "The `fault-scheduling` label has a value `external-*`, which needs MindCluster v26. Or that label "
        "overrides the reconciler's annotation of the same name. Or the label `fault-retry-times` is in a "
        "place where the Ascend Operator does not read it. Or, under HAMi or Huawei Cloud, the annotation is "
        "on a pod template"
    ),
    check_workload=check_workload,
    assumes_mindcluster_volcano=True,
)
