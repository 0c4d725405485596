"""An NPUJob as a Deployment, a vcjob or an acjob."""

import math
from functools import partial

from reconciler.api.documents import Document, Manifest
from reconciler.api.kinds import NodePool, NPUJob, NPUJobSpec
from reconciler.ascend import labels as vendor
from reconciler.ascend import rank_table
from reconciler.ascend.chips import is_npu_resource
from reconciler.ascend.components import DEFAULT_QUEUE
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.objects import FieldPath, Json, dig
from reconciler.desired.render.pod_template import LOAD_TIME, pod_template

_MAX_RETRY = 3  # what stock Volcano's webhook would set; MindCluster ships none
# The field of an NPUJob that a rendered field comes from.
_SOURCES = {
    "schedulerName": "scheduler",
    "maxRetry": "retries",
    "queue": "queue",
    "replicas": "replicas",
    "image": "image",
    vendor.FAULT_SCHEDULING: "faultScheduling",
    well_known.FAULT_SCHEDULING: "faultScheduling",
    vendor.VNPU_DVPP: "vnpu",
    vendor.VNPU_LEVEL: "vnpu",
}


def npujob(
    job: NPUJob, pool: NodePool, document: Document, namespace: str, rank_table_dir: str
) -> list[Manifest]:
    """`namespace` is the one for a job that names none."""
    spec, name, namespace = job.spec, job.metadata.name, job.metadata.namespace or namespace
    assert pool.spec.hardware
    ring_controller = {vendor.RING_CONTROLLER: pool.spec.hardware.ring_controller}
    bodies: list[Json] = []
    volume: Json | None = None
    if spec.rank_table_in == "file":
        path = f"{rank_table_dir}/{rank_table.folder(namespace, name)}"
        volume = {"name": rank_table.VOLUME, "hostPath": {"path": path, "type": "Directory"}}
    elif spec.rank_table_in == "configMap":
        volume = {"name": "rings-config", "configMap": {"name": rank_table.CONFIG_MAP + name}}
        metadata = {"name": rank_table.CONFIG_MAP + name, "namespace": namespace, "labels": ring_controller}
        bodies.append(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": rank_table.SEED}
        )

    # On a Deployment or a vcjob, its own label is what says that its pods work as one.
    labels = {well_known.JOB_LABEL: name} | (
        ring_controller if volume or spec.as_one or spec.workload == "acjob" else {}
    )
    labels |= _job_labels(spec) if spec.workload != "deployment" else {}
    for label in sorted(labels.keys() & job.metadata.labels.keys()):
        if job.metadata.labels[label] != labels[label]:
            message = f"the label {label} follows from the NPUJob's own fields ({labels[label]}); remove it"
            raise Failure("template", message, document.at("metadata", "labels", label))
    annotations = dict(job.metadata.annotations)
    if spec.fault_scheduling and not spec.volcano_evicts:
        # Not on the pod template, so that a change of mode restarts nothing.
        annotations[well_known.FAULT_SCHEDULING] = spec.fault_scheduling
    api_version, kind, build = _WORKLOADS[spec.workload]
    bodies.append(
        {
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": name, "namespace": namespace, "labels": job.metadata.labels | labels}
            | ({"annotations": annotations} if annotations else {}),
            "spec": build(job, pod_template(job, pool, document, volume)),
        }
    )
    return [Manifest(body, document.source, partial(_line_in_job, document)) for body in bodies]


def _job_labels(spec: NPUJobSpec) -> dict[str, str]:
    labels = {vendor.FAULT_SCHEDULING: str(spec.fault_scheduling)} if spec.volcano_evicts else {}
    if spec.workload == "acjob":
        labels[vendor.FRAMEWORK] = spec.framework or "pytorch"
        if spec.retries and spec.volcano_evicts and spec.fault_scheduling != "off":
            labels[vendor.RETRY_TIMES] = str(spec.retries)
    return labels


def _deployment(job: NPUJob, template: Json) -> Json:
    spec = job.spec
    # A surge pod would wait for ever on a pool with no free chips.
    rolling = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    return {
        "replicas": spec.replicas,
        "selector": {"matchLabels": {well_known.JOB_LABEL: job.metadata.name}},
        "strategy": {"type": "Recreate"} if spec.as_one else rolling,
        "progressDeadlineSeconds": math.ceil(spec.load_time or LOAD_TIME),
        "template": template,
    }


def _vcjob(job: NPUJob, template: Json) -> Json:
    spec = job.spec
    together = {
        "policies": [{"event": "PodEvicted", "action": "RestartJob"}],
        "plugins": {"env": [], "svc": []},
    }
    # The vendor's manual asks for it where Volcano replaces pods one by one.
    apart = {"policies": [{"event": "PodFailed", "action": "RestartTask"}]} if spec.volcano_evicts else {}
    return {
        "schedulerName": spec.scheduler,
        "queue": spec.queue or DEFAULT_QUEUE,
        "minAvailable": spec.replicas if spec.as_one else min(spec.replicas, 1),
        "maxRetry": spec.retries or _MAX_RETRY,
        **(together if spec.as_one else apart),
        "tasks": [{"name": "worker", "replicas": spec.replicas, "template": template}],
    }


def _acjob(job: NPUJob, template: Json) -> Json:
    spec = job.spec
    # The Operator overrides the template's restart policy with the role's.
    role = {"restartPolicy": template["spec"].pop("restartPolicy", "Never"), "template": template}
    lone_worker = (
        spec.framework == "mindspore"
        and spec.replicas == 1
        and (spec.chips == 1 or (spec.vnpu and spec.vnpu.static))
    )
    leaders = 0 if lone_worker else 1
    replicas = {
        vendor.ACJOB_LEADERS[spec.framework or "pytorch"]: leaders,
        vendor.ACJOB_WORKER: spec.replicas - leaders,
    }
    scheduling = {"minAvailable": spec.replicas, "queue": spec.queue or DEFAULT_QUEUE}
    return {
        "schedulerName": spec.scheduler,
        "runPolicy": {"schedulingPolicy": scheduling}
        | ({"backoffLimit": spec.retries} if spec.retries else {}),
        "successPolicy": "AllWorkers",
        "replicaSpecs": {name: {"replicas": number} | role for name, number in replicas.items() if number},
    }


_WORKLOADS = {
    "deployment": ("apps/v1", "Deployment", _deployment),
    "vcjob": ("batch.volcano.sh/v1alpha1", "Job", _vcjob),
    "acjob": ("mindxdl.gitee.com/v1", "AscendJob", _acjob),
}


def _line_in_job(document: Document, path: FieldPath) -> int | None:
    last = str(path[-1]) if path else ""
    fields = ("chips", "vnpu") if is_npu_resource(last) else (_SOURCES.get(last, ""),)
    if field := next((each for each in fields if dig(document.body, "spec", each) is not None), None):
        return document.line_of(("spec", field))
    if "template" in path and dig(document.body, "spec", "template"):
        return document.line_of(("spec", *path[path.index("template") :]))
    return document.line_of(path) if path[:1] == ("metadata",) else None
