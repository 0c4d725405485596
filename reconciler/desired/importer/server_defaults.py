"""A live object as a person would write it: without what the server and its controllers have added."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from reconciler.ascend import rank_table
from reconciler.core import objects
from reconciler.core.objects import LAST_APPLIED, Json, Key, annotations_of, dig
from reconciler.desired import builtin_fields
from reconciler.desired.importer.field_managers import is_author

_ROLLOUT = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}
_MODE = {"defaultMode": 0o644}
# By type. The server puts each back, so leaving it out changes nothing.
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
    "DeploymentSpec": {"revisionHistoryLimit": 10, "progressDeadlineSeconds": 600, "strategy": _ROLLOUT},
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
    **{f"{source}VolumeSource": _MODE for source in ("ConfigMap", "DownwardAPI", "Projected", "Secret")},
}
# What the cluster chose. An apply that leaves these out leaves them as they are.
_ASSIGNED = {
    "ServiceSpec": ("clusterIPs", "ipFamilies", "healthCheckNodePort"),
    "PersistentVolumeClaim": ("apiVersion", "kind", "status"),
    "v1 Namespace": ("spec",),
}
_BOOKKEEPING = {
    LAST_APPLIED,
    "kubectl.kubernetes.io/restartedAt",
    "kubernetes.io/metadata.name",
    "deprecated.daemonset.template.generation",
}
_JOB_LABELS = {
    f"{prefix}{label}" for prefix in ("", "batch.kubernetes.io/") for label in ("controller-uid", "job-name")
}


def tidy(live: Json, also: Collection[str], schema: Json | None, *, autoscaled: bool, seed: bool) -> Json:
    """`schema` is that of its CRD. A `seed` is a ConfigMap whose data the cluster has since written over."""
    body: Json = json.loads(json.dumps({key: value for key, value in live.items() if key != "status"}))
    kind, metadata = Key.of(live).group_kind, body["metadata"]
    metadata = {key: metadata[key] for key in ("name", "namespace") if key in metadata} | {
        field: _authored(live, field, also) for field in ("labels", "annotations")
    }
    body = (
        {"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": {}}
        | body
        | {"metadata": metadata}
    )
    if autoscaled:
        body["spec"].pop("replicas", None)
    if seed:
        body["data"] = rank_table.SEEDS.get(
            next((each for each in rank_table.SEEDS if metadata["name"].startswith(each)), ""), {}
        )
        with suppress(LookupError, ValueError, TypeError):
            body["data"] = json.loads(annotations_of(live)[LAST_APPLIED])["data"]
    _strip_bindings(body, live, also)
    if kind == objects.JOB and objects.labels_of(live) == objects.labels_of(live["spec"]["template"]):
        metadata["labels"] = {}  # copied from there
    if kind == objects.JOB and not body["spec"].get("manualSelector"):
        body["spec"].pop("selector", None)
        for bearer in (body, body["spec"]["template"]):
            bearer["metadata"]["labels"] = {
                k: v for k, v in objects.labels_of(bearer).items() if k not in _JOB_LABELS
            }
    if kind == objects.CRD and body["spec"].get("conversion") == {"strategy": "None"}:
        del body["spec"]["conversion"]
    if schema is None:
        for _, name, part in reversed(list(builtin_fields.typed_parts(body))):
            _strip(name, part)
    else:  # nothing fills in the pod template of a custom resource
        _strip_by_schema(body, schema)
    _strip("ObjectMeta", body["metadata"])
    return body


def _strip_bindings(body: Json, live: Json, also: Collection[str]) -> None:
    """A controller fills these in, unless a person has."""
    entries = dig(live, "metadata", "managedFields") or []
    authors = [each.get("fieldsV1") for each in entries if is_author(each.get("manager", ""), also)]
    if body["kind"] == "ServiceAccount" and not any(dig(each, "f:secrets") for each in authors):
        body.pop("secrets", None)
    if body["kind"] == "PersistentVolume" and (claim := body["spec"].pop("claimRef", None)):
        with_claim = '"claimRef"' in annotations_of(live).get(LAST_APPLIED, "")
        if with_claim or any(dig(each, "f:spec", "f:claimRef") is not None for each in authors):
            body["spec"]["claimRef"] = {key: claim[key] for key in ("namespace", "name") if key in claim}


def _authored(live: Json, field: str, also: Collection[str]) -> Json:
    theirs, ours = set[str](), set[str]()
    for entry in dig(live, "metadata", "managedFields") or []:
        owned = dig(entry, "fieldsV1", "f:metadata", f"f:{field}") or {}
        (ours if is_author(entry.get("manager", ""), also) else theirs).update(key[2:] for key in owned)
    return {
        key: value for key, value in (live["metadata"].get(field) or {}).items() if key not in theirs - ours
    }


def _strip(name: str, part: Json) -> None:
    defaults = {**_DEFAULTS.get(name, {}), **_derived(name, part)}
    for field in [
        each
        for each in part
        if each in _ASSIGNED.get(name, ()) or (each in defaults and part[each] == defaults[each])
    ]:
        del part[field]
    if name == "ObjectMeta":
        for field in ("labels", "annotations"):
            part[field] = {
                key: value for key, value in (part.get(field) or {}).items() if key not in _BOOKKEEPING
            }
            if not part[field]:
                del part[field]


def _derived(name: str, part: Json) -> Json:
    """Defaults that follow from another field."""
    match name:
        case "Container":
            image = str(part.get("image"))
            floating = image.endswith(":latest") or ":" not in image.rpartition("/")[2]
            return {"imagePullPolicy": "Always" if floating else "IfNotPresent"}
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


def _strip_by_schema(value: Any, schema: Json) -> None:
    for item in value if isinstance(value, list) else ():
        _strip_by_schema(item, schema.get("items") or {})
    for field, item in list(value.items()) if isinstance(value, dict) else ():
        inner = dig(schema, "properties", field) or schema.get("additionalProperties")
        if (
            isinstance(inner, dict)
            and "default" in inner
            and json.dumps(inner["default"]) == json.dumps(item)
        ):
            del value[field]
        elif isinstance(inner, dict):
            _strip_by_schema(item, inner)
