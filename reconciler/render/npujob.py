"""An NPUJob as a Deployment."""

import json
from functools import partial

from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import is_npu_resource
from reconciler.render.manifests import text_values
from reconciler.spec import marks
from reconciler.spec.documents import Document, Manifest
from reconciler.spec.findings import Failure
from reconciler.spec.kinds import NodePool, NPUJob
from reconciler.spec.objects import FieldPath, Json, containers_of, dig, dotted

_TEMPLATE = ("spec", "template")
_CONTAINERS = (*_TEMPLATE, "spec", "containers")


def deployment(job: NPUJob, pool: NodePool, document: Document) -> Manifest:
    selector = {marks.JOB_LABEL: job.metadata.name}
    annotations = dict(job.metadata.annotations)
    if job.spec.evictor == "reconciler" and job.spec.fault_scheduling:
        # Not on the pod template, so that a change of mode restarts nothing.
        annotations[marks.FAULT_SCHEDULING] = job.spec.fault_scheduling
    metadata = {
        "name": job.metadata.name,
        "namespace": job.metadata.namespace,
        "labels": job.metadata.labels | selector,
        "annotations": annotations,
    }
    body = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": {
            "replicas": job.spec.replicas,
            "selector": {"matchLabels": selector},
            # A surge pod would wait for ever on a pool with no free chips.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
            "template": _pod_template(job, pool, document),
        },
    }
    return Manifest(body, document.source, partial(_line_in_job, document))


def _pod_template(job: NPUJob, pool: NodePool, document: Document) -> Json:
    spec, product = job.spec, pool.spec.hardware
    assert product
    if spec.template is None:
        template: Json = {
            "metadata": {},
            "spec": {"containers": [{"name": job.metadata.name, "image": spec.image}]},
        }
    else:
        _check_template(spec.template, document)
        template = json.loads(json.dumps(spec.template))  # deepcopy would leave aliased parts shared

    def put(*path: str | int, value: object) -> None:
        """Sets a field that we derive. To override the author's own value would be a surprise."""
        parent = template
        for depth, step in enumerate(path[:-1]):
            if isinstance(step, str) and parent.get(step) is None:
                parent[step] = {}
            parent = parent[step]  # type: ignore[index]
            if not isinstance(parent, list if isinstance(path[depth + 1], int) else dict):
                at = (*_TEMPLATE, *path[: depth + 1])
                raise Failure("schema", f"{dotted(at)} must be a mapping", document.at(*at))
        if parent.setdefault(str(path[-1]), value) != value:
            message = (
                f"{dotted((*_TEMPLATE, *path))} follows from the NPUJob's own fields ({value}); remove it"
            )
            raise Failure("template", message, document.at(*_TEMPLATE, *path))

    put("metadata", "labels", marks.JOB_LABEL, value=job.metadata.name)
    put("metadata", "labels", vendor.RING_CONTROLLER, value=product.ring_controller)
    put("spec", "schedulerName", value=spec.scheduler)
    put("spec", "nodeSelector", marks.POOL_LABEL, value=spec.pool)
    if accelerator_type := pool.node_labels.get(vendor.ACCELERATOR_TYPE):
        # Volcano picks its placement rule by this selector. Without it, it refuses every node of an A2.
        put("spec", "nodeSelector", vendor.ACCELERATOR_TYPE, value=accelerator_type)
    for bound in ("requests", "limits"):
        put("spec", "containers", 0, "resources", bound, product.resource, value=spec.chips)
    if spec.scheduler == vendor.VOLCANO:
        # Volcano otherwise places a Deployment's replicas all together or not at all.
        put("metadata", "annotations", vendor.MIN_AVAILABLE, value="1")
    if spec.evictor == "scheduler":
        put("metadata", "labels", vendor.FAULT_SCHEDULING, value=spec.fault_scheduling)
        # And it otherwise restarts every replica for one bad chip.
        put("metadata", "annotations", vendor.RECOVER_POLICY_PATH, value="pod")
    return template


def _check_template(template: Json, document: Document) -> None:
    containers = containers_of(template.get("spec"))
    if not containers or containers != template["spec"]["containers"]:
        message = "spec.template.spec.containers must be a list of containers; the first one gets the chips"
        raise Failure("schema", message, document.at(*_CONTAINERS))
    text_values(document, *_TEMPLATE, "metadata", "annotations")
    if vendor.FAULT_SCHEDULING in text_values(document, *_TEMPLATE, "metadata", "labels"):
        message = f"remove the label {vendor.FAULT_SCHEDULING}; set faultScheduling and evictor instead"
        raise Failure(
            "template", message, document.at(*_TEMPLATE, "metadata", "labels", vendor.FAULT_SCHEDULING)
        )
    for index, container in enumerate(containers):
        for bound in ("requests", "limits"):
            amounts = dig(container, "resources", bound)
            for resource in filter(is_npu_resource, amounts if isinstance(amounts, dict) else ()):
                where = document.at(*_CONTAINERS, index, "resources", bound, resource)
                raise Failure("template", f"remove {resource}; spec.chips asks for the chips", where)


def _line_in_job(document: Document, path: FieldPath) -> int | None:
    """The line of the NPUJob's field that a field of the Deployment comes from."""
    last = str(path[-1]) if path else ""
    if is_npu_resource(last):
        path = ("spec", "chips")
    elif last == "schedulerName":
        path = ("spec", "scheduler")
    elif last == "image" and dig(document.body, "spec", "image"):
        path = ("spec", "image")
    return document.line_of(path)
