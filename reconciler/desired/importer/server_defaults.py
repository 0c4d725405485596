"""Removes from a live object the fields that the API server and the controllers added."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from reconciler.ascend import rank_table
from reconciler.core import objects
from reconciler.core.objects import LAST_APPLIED, Json, Key, annotations_of, dig
from reconciler.desired import builtin_fields
from reconciler.desired.importer.field_managers import is_author

_DEFAULT_STRATEGY = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}
_DEFAULT_MODE = {"defaultMode": 0o644}
# Default values, by type. The server sets them again, so removing them changes nothing.
_DEFAULTS: Mapping[str, Json] = {
    "Container": {
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "resources": {},
    },
    "ContainerPort": {"protocol": "TCP"},
    "CronJobSpec": {
        "concurrencyPolicy": "Allow",
        "suspend": False,
        "successfulJobsHistoryLimit": 3,
        "failedJobsHistoryLimit": 1,
    },
    "DaemonSetSpec": {
        "revisionHistoryLimit": 10,
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
    },
    "DeploymentSpec": {
        "revisionHistoryLimit": 10,
        "progressDeadlineSeconds": 600,
        "strategy": _DEFAULT_STRATEGY,
    },
    "HTTPGetAction": {"scheme": "HTTP"},
    "HostPathVolumeSource": {"type": ""},
    "JobSpec": {"backoffLimit": 6, "completionMode": "NonIndexed", "manualSelector": False, "suspend": False},
    "NetworkPolicyPort": {"protocol": "TCP"},
    "ObjectFieldSelector": {"apiVersion": "v1"},
    "ObjectMeta": {"creationTimestamp": None},
    "PersistentVolumeClaimSpec": {"volumeMode": "Filesystem"},
    "PersistentVolumeSpec": {"volumeMode": "Filesystem"},
    "PodSpec": {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "terminationGracePeriodSeconds": 30,
    },
    "Probe": {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3},
    "ResourceFieldSelector": {"divisor": "0"},
    "ServicePort": {"protocol": "TCP"},
    "ServiceSpec": {
        "type": "ClusterIP",
        "sessionAffinity": "None",
        "internalTrafficPolicy": "Cluster",
        "ipFamilyPolicy": "SingleStack",
    },
    "StatefulSetSpec": {
        "revisionHistoryLimit": 10,
        "podManagementPolicy": "OrderedReady",
        "serviceName": "",
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}},
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
    },
    **{
        f"{source}VolumeSource": _DEFAULT_MODE
        for source in ("ConfigMap", "DownwardAPI", "Projected", "Secret")
    },
}
# Fields that the cluster assigns, by type. An apply that omits them does not change them.
_ASSIGNED = {
    "ServiceSpec": ("clusterIPs", "ipFamilies", "healthCheckNodePort"),
    "PersistentVolumeClaim": ("apiVersion", "kind", "status"),
    "v1 Namespace": ("spec",),
}
# Labels and annotations that kubectl or Kubernetes adds.
_AUTOMATIC_METADATA = {
    LAST_APPLIED,
    "kubectl.kubernetes.io/restartedAt",
    "kubernetes.io/metadata.name",
    "deprecated.daemonset.template.generation",
}
_JOB_LABELS = {
    f"{prefix}{label}" for prefix in ("", "batch.kubernetes.io/") for label in ("controller-uid", "job-name")
}


def strip_server_fields(
    live: Json, extra_managers: Collection[str], schema: Json | None, *, autoscaled: bool, is_job_config: bool
) -> Json:
    """Return a copy of a live object without the fields that the API server and the controllers added.

    For a custom resource, `schema` is its OpenAPI schema, which has the default values. If `autoscaled` is
    true, `spec.replicas` is removed. If `is_job_config` is true, the object is a ConfigMap that MindCluster
    writes to while a job runs, so the copy's `data` is reset to what the job needs at its start.
    """
    body: Json = json.loads(json.dumps({key: value for key, value in live.items() if key != "status"}))
    kind = Key.of(live).group_kind
    metadata = {key: live["metadata"][key] for key in ("name", "namespace") if key in live["metadata"]}
    metadata |= {field: _authored_entries(live, field, extra_managers) for field in ("labels", "annotations")}
    # These three keys come first in the file.
    body = {"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": {}} | body
    body["metadata"] = metadata
    if autoscaled:
        body["spec"].pop("replicas", None)
    if is_job_config:
        body["data"] = _initial_data(live)
    _strip_bindings(body, live, extra_managers)
    if kind == objects.JOB:
        _strip_job_labels(body, live)
    if kind == objects.CRD and body["spec"].get("conversion") == {"strategy": "None"}:
        del body["spec"]["conversion"]
    if schema is None:
        for _, type_name, part in reversed(builtin_fields.typed_parts(body)):
            _strip_defaults(type_name, part)
    else:  # the server adds no built-in defaults to the pod template of a custom resource
        _strip_schema_defaults(body, schema)
    _strip_defaults("ObjectMeta", body["metadata"])
    return body


def _initial_data(config_map: Json) -> Any:
    """Return the data that a job's ConfigMap had before MindCluster changed the ConfigMap.

    The data comes from kubectl's last-applied annotation. If that annotation is missing, return the standard
    initial data for this type of ConfigMap.
    """
    with suppress(LookupError, ValueError, TypeError):
        return json.loads(annotations_of(config_map)[LAST_APPLIED])["data"]
    name = config_map["metadata"]["name"]
    return next(
        (data for prefix, data in rank_table.INITIAL_DATA_BY_PREFIX.items() if name.startswith(prefix)), {}
    )


def _strip_job_labels(body: Json, live: Json) -> None:
    """Remove the labels and the selector that the server generates for a Job."""
    if objects.labels_of(live) == objects.labels_of(live["spec"]["template"]):
        body["metadata"]["labels"] = {}  # the server copied them from the pod template
    if not body["spec"].get("manualSelector"):
        body["spec"].pop("selector", None)
        for part in (body, body["spec"]["template"]):
            part["metadata"]["labels"] = {
                key: value for key, value in objects.labels_of(part).items() if key not in _JOB_LABELS
            }


def _strip_bindings(body: Json, live: Json, extra_managers: Collection[str]) -> None:
    """Remove a ServiceAccount's `secrets` and a PersistentVolume's `claimRef`, unless set by a person."""
    entries = dig(live, "metadata", "managedFields") or []
    authored = [
        entry.get("fieldsV1") for entry in entries if is_author(entry.get("manager", ""), extra_managers)
    ]
    if body["kind"] == "ServiceAccount" and not any(dig(fields, "f:secrets") for fields in authored):
        body.pop("secrets", None)
    if body["kind"] == "PersistentVolume" and (claim := body["spec"].pop("claimRef", None)):
        was_applied = '"claimRef"' in annotations_of(live).get(LAST_APPLIED, "")
        if was_applied or any(dig(fields, "f:spec", "f:claimRef") is not None for fields in authored):
            body["spec"]["claimRef"] = {key: claim[key] for key in ("namespace", "name") if key in claim}


def _authored_entries(live: Json, field: str, extra_managers: Collection[str]) -> Json:
    """Return an object's labels or annotations, without the entries that only a controller set.

    `field` is "labels" or "annotations".
    """
    by_people, by_controllers = set[str](), set[str]()
    for entry in dig(live, "metadata", "managedFields") or []:
        owned = dig(entry, "fieldsV1", "f:metadata", f"f:{field}") or {}
        keys = {key[len("f:") :] for key in owned}
        if is_author(entry.get("manager", ""), extra_managers):
            by_people |= keys
        else:
            by_controllers |= keys
    excluded = by_controllers - by_people
    return {key: value for key, value in (live["metadata"].get(field) or {}).items() if key not in excluded}


def _strip_defaults(type_name: str, part: Json) -> None:
    """Remove from `part` the fields that have their default value, and those that the cluster assigns.

    `part` is a piece of an object, and `type_name` is the API type of that piece, such as "PodSpec".
    """
    defaults = {**_DEFAULTS.get(type_name, {}), **_dependent_defaults(type_name, part)}
    for field in list(part):
        if field in _ASSIGNED.get(type_name, ()) or (field in defaults and part[field] == defaults[field]):
            del part[field]
    if type_name == "ObjectMeta":
        for field in ("labels", "annotations"):
            part[field] = {
                key: value for key, value in (part.get(field) or {}).items() if key not in _AUTOMATIC_METADATA
            }
            if not part[field]:
                del part[field]


def _dependent_defaults(type_name: str, part: Json) -> Json:
    """Return the default values that depend on other fields of `part`.

    For example, the default `imagePullPolicy` of a container depends on the tag of its image.
    """
    match type_name:
        case "Container":
            image = str(part.get("image"))
            is_latest = image.endswith(":latest") or ":" not in image.rpartition("/")[2]
            return {"imagePullPolicy": "Always" if is_latest else "IfNotPresent"}
        case "PodSpec":
            return {"serviceAccount": part.get("serviceAccountName")}
        case "PodTemplateSpec" | "JobTemplateSpec":
            return {"metadata": {}}
        case "JobSpec" if "podFailurePolicy" not in part:
            return {"podReplacementPolicy": "TerminatingOrFailed"}
        case "ServicePort":
            return {"targetPort": part.get("port")}
        case "ServiceSpec" if part.get("clusterIP") != "None":
            return {"clusterIP": part.get("clusterIP")}
        case "ServiceSpec" if "selector" not in part:
            return {"ipFamilyPolicy": "RequireDualStack"}
    return {}


def _strip_schema_defaults(value: Any, schema: Json) -> None:
    """Remove from a custom resource the fields whose value equals the default in its CRD's `schema`."""
    if isinstance(value, list):
        for item in value:
            _strip_schema_defaults(item, schema.get("items") or {})
    elif isinstance(value, dict):
        for field, item in list(value.items()):
            field_schema = dig(schema, "properties", field) or schema.get("additionalProperties")
            if not isinstance(field_schema, dict):
                continue
            # The values are compared as JSON, because in Python 1 equals True.
            if "default" in field_schema and json.dumps(field_schema["default"]) == json.dumps(item):
                del value[field]
            else:
                _strip_schema_defaults(item, field_schema)
