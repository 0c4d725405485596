"""Rules about the switches of fault handling: their values, and where they take effect."""

from collections.abc import Iterator

from reconciler.api.documents import Manifest
from reconciler.ascend import labels as vendor
from reconciler.core import well_known
from reconciler.core.findings import Finding, error, warning
from reconciler.core.objects import ACJOB, DEPLOYMENT, POD, annotations_of, dig
from reconciler.core.wording import close_match, suggestion
from reconciler.desired.rules.context import Context, is_rescheduled, requests_of
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate

_LABEL = vendor.FAULT_SCHEDULING
_MODES = ("grace", "force", "off")
_EXTERNAL = ("external-grace", "external-force")
_POD_BY_POD = {"app": ("mindie-ms-controller", "mindie-ms-coordinator"), vendor.POD_RESCHEDULING: ("on",)}


def switches(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    if not requests_of(workload):
        return
    manifest = workload.manifest
    bearers: list[tuple[Manifest | PodTemplate, dict[str, str], dict[str, str]]] = [
        (each, each.labels, each.annotations) for each in workload.templates
    ]
    if workload.kind != POD:
        bearers.insert(0, (manifest, workload.own_labels, dict(annotations_of(manifest.body))))
    values: list[str] = []
    for bearer, labels, annotations in bearers:
        yield from _misspelt(bearer, labels)
        if _LABEL in annotations:
            message = f"{_LABEL} does nothing as an annotation; move it to the labels"
            yield error(_LABEL, message, bearer.at("metadata", "annotations", _LABEL))
        if well_known.FAULT_SCHEDULING in annotations and bearer is not manifest and workload.kind != POD:
            message = (
                f"{well_known.FAULT_SCHEDULING} does nothing on a pod template; "
                "move it to the workload's own annotations"
            )
            yield error(_LABEL, message, bearer.at("metadata", "annotations", well_known.FAULT_SCHEDULING))
        if _LABEL in labels:
            yield from _value(workload, bearer, labels[_LABEL], values)
            values.append(labels[_LABEL])
    yield from _place(workload)


def template_metadata(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    """YAML reads an unquoted `on`, `off` or `null` as no text, and a CRD may let that through to the pod."""
    for template in workload.templates:
        for field in ("labels", "annotations"):
            mapping = dig(template.body, "metadata", field)
            for key, value in mapping.items() if isinstance(mapping, dict) else ():
                if not isinstance(value, str) and (value is not None or key == vendor.VNPU_DVPP):
                    yield error(
                        "schema", f"{key} must be text; put it in quotes", template.at("metadata", field, key)
                    )


def _misspelt(bearer: Manifest | PodTemplate, labels: dict[str, str]) -> Iterator[Finding]:
    for label in labels.keys() - vendor.SCHEDULING_LABELS:
        if len(label) > 8 and (meant := close_match(label, vendor.SCHEDULING_LABELS, 0.9)):
            message = f"MindCluster does not know the label {label}; did you mean {meant}?"
            yield warning("unknown-field", message, bearer.at("metadata", "labels", label))


def _value(
    workload: DeclaredWorkload, bearer: Manifest | PodTemplate, value: str, earlier: list[str]
) -> Iterator[Finding]:
    where = bearer.at("metadata", "labels", _LABEL)
    if value in _EXTERNAL:
        message = (
            f"{_LABEL}: {value} needs MindCluster v26, and leaves the pod to its Infer Operator; "
            "before that, use grace or force"
        )
        yield warning(_LABEL, message, where)
    elif value not in (*_MODES, "False"):  # an unquoted off is told as that
        yield error(
            _LABEL, f"{_LABEL} has an unknown value, which turns it off; {suggestion(value, _MODES)}", where
        )
    elif earlier and value != earlier[0] and earlier[0] in _MODES:
        message = (
            f"{workload.manifest.key} has {_LABEL} both {earlier[0]} and {value}, which turns it off; "
            "keep one"
        )
        yield error(_LABEL, message, where)


def _place(workload: DeclaredWorkload) -> Iterator[Finding]:
    manifest, own, seen = workload.manifest, workload.own_labels, workload.labels
    if _LABEL in own and _LABEL not in seen:
        fix = f"move it to the pod template's labels, or make it the annotation {well_known.FAULT_SCHEDULING}"
        message = f"Volcano does not read {_LABEL} on a {manifest.key.kind}'s own labels; {fix}"
        yield error(_LABEL, message, manifest.at("metadata", "labels", _LABEL))
    if _LABEL in seen and well_known.FAULT_SCHEDULING in annotations_of(manifest.body):
        message = f"the label {_LABEL} of {manifest.key} overrides this annotation; keep one of the two"
        yield warning(_LABEL, message, manifest.at("metadata", "annotations", well_known.FAULT_SCHEDULING))
    if (
        workload.kind == ACJOB
        and vendor.RETRY_TIMES in seen
        and not own.keys() >= {_LABEL, vendor.RETRY_TIMES}
    ):
        message = (
            f"the Operator retries a crash only if {vendor.RETRY_TIMES} and {_LABEL} are "
            "both among the acjob's own labels; put them there"
        )
        yield warning(_LABEL, message, workload.at_label(vendor.RETRY_TIMES))
    independent = not workload.is_job and workload.npu_pods > 1 and vendor.RING_CONTROLLER not in own
    pod_by_pod = (
        workload.annotations.get(vendor.RECOVER_POLICY_PATH) == "pod" or "ome.io/inferenceservice" in seen
    )
    pod_by_pod = pod_by_pod or any(seen.get(label) in values for label, values in _POD_BY_POD.items())
    if independent and is_rescheduled(workload) and not pod_by_pod:
        itself = workload.kind == DEPLOYMENT and vendor.MIN_AVAILABLE not in workload.annotations
        fix = (
            f"annotate {'the Deployment itself' if itself else 'its pod template'} "
            f"with {vendor.RECOVER_POLICY_PATH}: pod"
        )
        message = (
            f"Volcano will restart all {workload.npu_pods} replicas of {manifest.key} for one bad chip; {fix}"
        )
        yield warning("restarts-all", message, workload.at_label(_LABEL))
