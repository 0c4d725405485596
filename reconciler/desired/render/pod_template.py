"""Renders an NPUJob's pod template, with all the fields that the stack of its pool needs."""

import json
import math
from collections.abc import Mapping
from typing import Any

from reconciler.api.documents import Document
from reconciler.api.node_pool import NodePool
from reconciler.api.npu_job import NPUJob
from reconciler.ascend import labels as vendor
from reconciler.ascend import rank_table, stack_settings
from reconciler.ascend.chips import is_npu_resource
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.objects import FieldPath, Json, containers_of, dig, dotted, items_of
from reconciler.desired.render.plain_manifests import string_mapping

DEFAULT_LOAD_TIME = 1800  # seconds that a model may take to load
_TEMPLATE = ("spec", "template")
_CONTAINERS = (*_TEMPLATE, "spec", "containers")
_PROBE_HANDLERS = ("exec", "httpGet", "tcpSocket", "grpc", "timeoutSeconds")
_PROBE_PERIOD = 10


class _TemplateEditor:
    """Adds fields to an NPUJob's pod template, without overwriting the values that the user wrote."""

    def __init__(self, body: Json, document: Document) -> None:
        self.body = body
        self._document = document

    def require(self, *path: str | int, value: object) -> None:
        """Set a field of the pod template to `value`. Raise a Failure if the user wrote a different value."""
        if self._parent(path).setdefault(str(path[-1]), value) != value:
            message = (
                f"{dotted((*_TEMPLATE, *path))} conflicts with the value that the reconciler derives from "
                f"the NPUJob's spec ({value}); remove it from the template"
            )
            raise Failure("template", message, self._document.at(*_TEMPLATE, *path))

    def set_default(self, *path: str | int, value: object) -> None:
        """Set a field of the pod template to `value`, unless the user has already set the field."""
        self._parent(path).setdefault(str(path[-1]), value)

    def add_item(self, *path: str | int, item: Json) -> None:
        """Append `item` to a list in the pod template, unless the list has an item with the same `name`."""
        parent = self._parent(path)
        items = parent[str(path[-1])] = parent.get(str(path[-1])) or []
        if not isinstance(items, list):
            raise self._wrong_type(path, "a list")
        if all(existing.get("name") != item["name"] for _, existing in items_of(items)):
            items.append(item)

    def _parent(self, path: FieldPath) -> Json:
        """Return the mapping that contains the field at `path`, and create any missing mappings."""
        parent: Any = self.body
        for depth, step in enumerate(path[:-1]):
            if isinstance(step, str) and parent.get(step) is None:
                parent[step] = {}
            parent = parent[step]
            if not isinstance(parent, list if isinstance(path[depth + 1], int) else dict):
                raise self._wrong_type(path[: depth + 1], "a mapping")
        assert isinstance(parent, dict)
        return parent

    def _wrong_type(self, path: FieldPath, expected: str) -> Failure:
        return Failure(
            "schema",
            f"{dotted((*_TEMPLATE, *path))} must be {expected}",
            self._document.at(*_TEMPLATE, *path),
        )


def render_pod_template(
    job: NPUJob, pool: NodePool, document: Document, rank_table_volume: Json | None
) -> Json:
    """Return the pod template of an NPUJob.

    Rendering starts from `spec.template`, or from `spec.image` if there is no template. The chip requests,
    labels and volumes that the pool's stack needs are then added.
    """
    spec, name = job.spec, job.metadata.name
    if spec.template is None:
        body: Json = {"metadata": {}, "spec": {"containers": [{"image": spec.image}]}}
    else:
        _check_template(spec.template, document)
        body = json.loads(json.dumps(spec.template))  # deepcopy would keep YAML aliases shared
    template = _TemplateEditor(body, document)
    is_acjob = spec.workload == "acjob"
    names = [container.get("name") for container in body["spec"]["containers"]]
    main_index = names.index(vendor.ACJOB_CONTAINER) if is_acjob and vendor.ACJOB_CONTAINER in names else 0
    main_path = ("spec", "containers", main_index)  # the container that gets the chips

    template.set_default(*main_path, "name", value=vendor.ACJOB_CONTAINER if is_acjob else name)
    template.require("metadata", "labels", well_known.JOB_LABEL, value=name)
    template.require("spec", "schedulerName", value=spec.scheduler)
    uses_mindcluster = pool.spec.effective_stack == "MindCluster"
    if uses_mindcluster:
        _request_from_mindcluster(template, main_path, job, pool)
    else:
        _request_from_other_stack(template, main_path, job, pool)
    if rank_table_volume:
        template.add_item("spec", "volumes", item=rank_table_volume)
        template.add_item(
            *main_path,
            "volumeMounts",
            item={"name": rank_table_volume["name"], "mountPath": rank_table.MOUNT},
        )
    if spec.workload == "deployment":
        if uses_mindcluster and spec.scheduler == vendor.VOLCANO and not spec.is_distributed:
            # MindCluster's Volcano otherwise places a Deployment's replicas all together or not at all.
            template.require("metadata", "annotations", vendor.MIN_AVAILABLE, value="1")
        _add_deployment_fields(template, main_path, job, has_rank_table=bool(rank_table_volume))
    elif spec.workload == "vcjob":
        template.set_default("spec", "restartPolicy", value="OnFailure")
    if spec.volcano_evicts and not spec.is_distributed and not is_acjob:
        # Volcano otherwise restarts every replica for one bad chip.
        template.require("metadata", "annotations", vendor.RECOVER_POLICY_PATH, value="pod")
    return body


def _request_from_mindcluster(
    template: _TemplateEditor, main_path: FieldPath, job: NPUJob, pool: NodePool
) -> None:
    spec, product = job.spec, pool.spec.hardware
    assert product
    labels = {vendor.RING_CONTROLLER: product.ring_controller}
    resource, amount = product.resource, spec.chips
    if spec.vnpu and spec.vnpu.dynamic:
        resource, amount = vendor.NPU_CORE, spec.vnpu.dynamic
        labels[vendor.VNPU_LEVEL] = spec.vnpu.level or "low"
        labels[vendor.VNPU_DVPP] = {True: "yes", False: "no", None: "null"}[spec.vnpu.dvpp]
    elif spec.vnpu:
        resource, amount = f"{resource}-{spec.vnpu.static}", 1
    elif spec.scheduler == vendor.VOLCANO:
        labels |= {vendor.DUO: "true"} if product.duo else {}
        # With this variable, Ascend Docker Runtime mounts the chips that Volcano chose.
        chosen = {"fieldRef": {"fieldPath": f"metadata.annotations['{resource}']"}}
        template.add_item(*main_path, "env", item={"name": vendor.VISIBLE_DEVICES, "valueFrom": chosen})
    for label, value in labels.items():
        template.require("metadata", "labels", label, value=value)
    _request(template, main_path, pool, {resource: amount})
    if product.schedule_policy and spec.scheduler == vendor.VOLCANO:
        policy = job.metadata.annotations.get(vendor.SCHEDULE_POLICY, product.schedule_policy)
        template.set_default("metadata", "annotations", vendor.SCHEDULE_POLICY, value=policy)
    if accelerator_type := pool.node_labels.get(vendor.ACCELERATOR_TYPE):
        # Volcano reads the chip topology from this selector. Without it, Volcano rejects every A2 node.
        template.require("spec", "nodeSelector", vendor.ACCELERATOR_TYPE, value=accelerator_type)


def _request_from_other_stack(
    template: _TemplateEditor, main_path: FieldPath, job: NPUJob, pool: NodePool
) -> None:
    resource, vnpu = pool.spec.chip_resource, job.spec.vnpu
    amounts = {resource: job.spec.chips or 1}
    if vnpu and vnpu.memory:
        amounts[resource + stack_settings.HAMI_MEMORY] = vnpu.memory
    if vnpu and vnpu.cores:
        amounts[resource + stack_settings.HAMI_CORE] = vnpu.cores
        # HAMi rejects a request for cores in any other mode.
        template.require(
            "metadata", "annotations", stack_settings.HAMI_MODE, value=stack_settings.HAMI_SOFT_SLICING
        )
    if pool.spec.effective_stack == "HAMi":
        template.set_default("spec", "runtimeClassName", value=stack_settings.HAMI_RUNTIME_CLASS)
    _request(template, main_path, pool, amounts)


def _request(
    template: _TemplateEditor, main_path: FieldPath, pool: NodePool, amounts: Mapping[str, int | None]
) -> None:
    """Make the main container request `amounts` on the nodes of `pool`."""
    for bound in ("requests", "limits"):
        for resource, amount in amounts.items():
            template.require(*main_path, "resources", bound, resource, value=amount)
    for label, value in pool.pod_node_selector.items():
        template.require("spec", "nodeSelector", label, value=value)


def _add_deployment_fields(
    template: _TemplateEditor, main_path: FieldPath, job: NPUJob, *, has_rank_table: bool
) -> None:
    spec = job.spec
    if spec.volcano_evicts:
        template.require("metadata", "labels", vendor.FAULT_SCHEDULING, value=spec.fault_scheduling)
    if has_rank_table:
        template.require("metadata", "labels", vendor.DEPLOY_NAME, value=job.metadata.name)
    liveness = template.body["spec"]["containers"][main_path[-1]].get("livenessProbe")
    if isinstance(liveness, dict):
        # Without a startup probe, the liveness probe would kill the pod while the model loads.
        probe = {key: liveness[key] for key in _PROBE_HANDLERS if key in liveness}
        attempts = math.ceil((spec.load_time or DEFAULT_LOAD_TIME) / _PROBE_PERIOD)
        template.set_default(
            *main_path,
            "startupProbe",
            value=probe | {"periodSeconds": _PROBE_PERIOD, "failureThreshold": attempts},
        )


def _check_template(template: Json, document: Document) -> None:
    containers = containers_of(template.get("spec"))
    if not containers or containers != template["spec"]["containers"]:
        message = (
            "spec.template.spec.containers must be a list of containers; "
            "list at least one (the first container gets the chips)"
        )
        raise Failure("schema", message, document.at(*_CONTAINERS))
    string_mapping(document, *_TEMPLATE, "metadata", "annotations")
    if vendor.FAULT_SCHEDULING in string_mapping(document, *_TEMPLATE, "metadata", "labels"):
        message = (
            f"an NPUJob's template cannot have the label {vendor.FAULT_SCHEDULING}; "
            "remove the label, and set spec.faultScheduling and spec.evictor instead"
        )
        raise Failure(
            "template", message, document.at(*_TEMPLATE, "metadata", "labels", vendor.FAULT_SCHEDULING)
        )
    for index, container in enumerate(containers):
        for bound in ("requests", "limits"):
            amounts = dig(container, "resources", bound)
            for resource in filter(is_npu_resource, amounts if isinstance(amounts, dict) else ()):
                where = document.at(*_CONTAINERS, index, "resources", bound, resource)
                message = (
                    f"an NPUJob's template cannot request {resource}; "
                    "remove the request, and use spec.chips or spec.vnpu"
                )
                raise Failure("template", message, where)
