"""An NPUJob's pod template, with all that MindCluster needs of it."""

import json
import math
from typing import Any

from reconciler.api.documents import Document
from reconciler.api.kinds import NodePool, NPUJob
from reconciler.ascend import labels as vendor
from reconciler.ascend import rank_table
from reconciler.ascend.chips import is_npu_resource
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.objects import FieldPath, Json, containers_of, dig, dotted, items_of
from reconciler.desired.render.plain_manifests import text_values

LOAD_TIME = 1800
_TEMPLATE = ("spec", "template")
_CONTAINERS = (*_TEMPLATE, "spec", "containers")
_PROBE_HANDLERS = ("exec", "httpGet", "tcpSocket", "grpc", "timeoutSeconds")
_PROBE_PERIOD = 10


class _Template:
    def __init__(self, body: Json, document: Document) -> None:
        self.body = body
        self._document = document

    def put(self, *path: str | int, value: object) -> None:
        """Sets a field that we derive. To override the author's own value would be a surprise."""
        if self._parent(path).setdefault(str(path[-1]), value) != value:
            message = (
                f"{dotted((*_TEMPLATE, *path))} follows from the NPUJob's own fields ({value}); remove it"
            )
            raise Failure("template", message, self._document.at(*_TEMPLATE, *path))

    def suggest(self, *path: str | int, value: object) -> None:
        self._parent(path).setdefault(str(path[-1]), value)

    def add(self, *path: str | int, item: Json) -> None:
        """Adds to a list, unless the author has an item of that name."""
        parent = self._parent(path)
        items = parent[str(path[-1])] = parent.get(str(path[-1])) or []
        if not isinstance(items, list):
            raise self._misshapen(path, "a list")
        if all(each.get("name") != item["name"] for _, each in items_of(items)):
            items.append(item)

    def _parent(self, path: FieldPath) -> Json:
        parent: Any = self.body
        for depth, step in enumerate(path[:-1]):
            if isinstance(step, str) and parent.get(step) is None:
                parent[step] = {}
            parent = parent[step]
            if not isinstance(parent, list if isinstance(path[depth + 1], int) else dict):
                raise self._misshapen(path[: depth + 1], "a mapping")
        assert isinstance(parent, dict)
        return parent

    def _misshapen(self, path: FieldPath, shape: str) -> Failure:
        return Failure(
            "schema", f"{dotted((*_TEMPLATE, *path))} must be {shape}", self._document.at(*_TEMPLATE, *path)
        )


def pod_template(job: NPUJob, pool: NodePool, document: Document, rank_table_volume: Json | None) -> Json:
    spec, name = job.spec, job.metadata.name
    if spec.template is None:
        body: Json = {"metadata": {}, "spec": {"containers": [{"image": spec.image}]}}
    else:
        _check(spec.template, document)
        body = json.loads(json.dumps(spec.template))  # deepcopy would leave aliased parts shared
    template, acjob = _Template(body, document), spec.workload == "acjob"
    names = [each.get("name") for each in body["spec"]["containers"]]
    main = (
        "spec",
        "containers",
        names.index(vendor.ACJOB_CONTAINER) if acjob and vendor.ACJOB_CONTAINER in names else 0,
    )

    template.suggest(*main, "name", value=vendor.ACJOB_CONTAINER if acjob else name)
    template.put("metadata", "labels", well_known.JOB_LABEL, value=name)
    template.put("spec", "schedulerName", value=spec.scheduler)
    _ask_for_chips(template, main, job, pool)
    if rank_table_volume:
        template.add("spec", "volumes", item=rank_table_volume)
        template.add(
            *main, "volumeMounts", item={"name": rank_table_volume["name"], "mountPath": rank_table.MOUNT}
        )
    if spec.workload == "deployment":
        _for_a_deployment(template, main, job, ranked=bool(rank_table_volume))
    elif spec.workload == "vcjob":
        template.suggest("spec", "restartPolicy", value="OnFailure")
    if spec.volcano_evicts and not spec.as_one and not acjob:
        # Volcano otherwise restarts every replica for one bad chip.
        template.put("metadata", "annotations", vendor.RECOVER_POLICY_PATH, value="pod")
    return body


def _ask_for_chips(template: _Template, main: FieldPath, job: NPUJob, pool: NodePool) -> None:
    spec, product = job.spec, pool.spec.hardware
    assert product
    labels, resource, amount = {vendor.RING_CONTROLLER: product.ring_controller}, product.resource, spec.chips
    if spec.vnpu and spec.vnpu.dynamic:
        resource, amount = vendor.NPU_CORE, spec.vnpu.dynamic
        labels[vendor.VNPU_LEVEL] = spec.vnpu.level or "low"
        labels[vendor.VNPU_DVPP] = {True: "yes", False: "no", None: "null"}[spec.vnpu.dvpp]
    elif spec.vnpu:
        resource, amount = f"{resource}-{spec.vnpu.static}", 1
    elif spec.scheduler == vendor.VOLCANO:
        labels |= {vendor.DUO: "true"} if product.duo else {}
        # Docker Runtime then mounts the chips that Volcano chose.
        chosen = {"fieldRef": {"fieldPath": f"metadata.annotations['{resource}']"}}
        template.add(*main, "env", item={"name": vendor.VISIBLE_DEVICES, "valueFrom": chosen})
    for label, value in labels.items():
        template.put("metadata", "labels", label, value=value)
    for bound in ("requests", "limits"):
        template.put(*main, "resources", bound, resource, value=amount)
    template.put("spec", "nodeSelector", well_known.POOL_LABEL, value=spec.pool)
    if accelerator_type := pool.node_labels.get(vendor.ACCELERATOR_TYPE):
        # Volcano picks its placement rule by this selector. Without it, it refuses every node of an A2.
        template.put("spec", "nodeSelector", vendor.ACCELERATOR_TYPE, value=accelerator_type)


def _for_a_deployment(template: _Template, main: FieldPath, job: NPUJob, *, ranked: bool) -> None:
    spec = job.spec
    if spec.scheduler == vendor.VOLCANO and not spec.as_one:
        # Volcano otherwise places a Deployment's replicas all together or not at all.
        template.put("metadata", "annotations", vendor.MIN_AVAILABLE, value="1")
    if spec.volcano_evicts:
        template.put("metadata", "labels", vendor.FAULT_SCHEDULING, value=spec.fault_scheduling)
    if ranked:
        template.put("metadata", "labels", vendor.DEPLOY_NAME, value=job.metadata.name)
    liveness = template.body["spec"]["containers"][main[-1]].get("livenessProbe")
    if isinstance(liveness, dict):  # alone, it would kill the pod while the model loads
        probe = {key: liveness[key] for key in _PROBE_HANDLERS if key in liveness}
        tries = math.ceil((spec.load_time or LOAD_TIME) / _PROBE_PERIOD)
        template.suggest(
            *main, "startupProbe", value=probe | {"periodSeconds": _PROBE_PERIOD, "failureThreshold": tries}
        )


def _check(template: Json, document: Document) -> None:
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
                raise Failure(
                    "template", f"remove {resource}; spec.chips or spec.vnpu asks for the chips", where
                )
