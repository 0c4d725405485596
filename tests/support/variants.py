"""Manifests of the common kinds, each built from one variant for each of the kind's aspects.

Every combination is valid by itself. The first variant of an aspect is the plainest. The objects refer only
to names that no repository declares, and start hardly any pods.
"""

import copy
from dataclasses import dataclass, field

from tests.support.objects import manifest

RECREATE, PRUNE = "npu-reconciler.dev/recreate", "npu-reconciler.dev/prune"
GROUP = "histories.example.com"


def merged(base, fragment):
    """Return `base` with `fragment` laid over it. Unlike in a merge patch, a null stays in the result."""
    if not (isinstance(base, dict) and isinstance(fragment, dict)):
        return copy.deepcopy(fragment)
    return base | {key: merged(base.get(key), value) for key, value in fragment.items()}


def _nested(path, value):
    for key in reversed(path.split(".") if path else []):
        value = {key: value}
    return value


def _values(path, variants):
    """Return an aspect that sets one field, to each of the values."""
    return {name: _nested(path, value) for name, value in variants.items()}


def _optional(path, variants):
    return {"unset": {}} | _values(path, variants)


def _scalars(path, *values):
    return _optional(path, {str(value): value for value in values})


def _map(path, **entries):
    first = dict(list(entries.items())[:1])
    changed = dict.fromkeys(entries, "eHl6")  # valid both as a label and as base64
    return _optional(path, {"one": first, "all": entries, "changed": changed, "empty": {}, "null": None})


def _under(path, aspects):
    return {name: _values(path, variants) for name, variants in aspects.items()}


def _port(number, name=None, **fields):
    return {"port": number, **({"name": name} if name else {}), **fields}


_CONFIG_MAP_KEY = {"configMapKeyRef": {"name": "outside", "key": "a"}}
_CONTAINER = {
    "image": _values("image", {tag: f"example.com/web:{tag}" for tag in ("1", "2", "latest")}),
    "pull": _scalars("imagePullPolicy", "Never"),
    "args": _optional("args", {"one": ["-a"], "two": ["-b", "-a"], "empty": [], "null": None}),
    "probe": _optional(
        "readinessProbe",
        {
            "httpGet": {"httpGet": {"port": 80}},
            "httpGet with path": {"httpGet": {"port": 80, "path": "/ready"}, "periodSeconds": 5},
            "tcpSocket": {"tcpSocket": {"port": 80}},
            "exec": {"exec": {"command": ["true"]}},
            "null": None,
        },
    ),
    "env": _optional(
        "env",
        {
            "value": [{"name": "A", "value": "1"}],
            "no value": [{"name": "A"}],
            "configMapKeyRef": [{"name": "A", "valueFrom": _CONFIG_MAP_KEY}],
            "fieldRef": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            "A then B": [{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)"}],
            "B then A": [{"name": "B", "value": "$(A)"}, {"name": "A", "value": "1"}],
            "null": None,
        },
    ),
    "ports": _optional(
        "ports",
        {
            "http 80": [{"name": "http", "containerPort": 80}],
            "http 81": [{"name": "http", "containerPort": 81}],
            "web 80": [{"name": "web", "containerPort": 80}],
            "TCP and UDP": [{"containerPort": 80}, {"containerPort": 80, "protocol": "UDP"}],
        },
    ),
    "resources": _optional(
        "resources",
        {
            "requests": {"requests": {"cpu": 0.5, "memory": "1024Mi"}},
            "limits": {"limits": {"cpu": "250m"}},
            "empty": {},
            "null limits": {"limits": None},
        },
    ),
    "security": _optional("securityContext", {"user": {"runAsUser": 1000}, "empty": {}, "null": None}),
}
_VOLUME_SOURCES = {
    "emptyDir": {"emptyDir": {}},
    "memory": {"emptyDir": {"medium": "Memory"}},
    "configMap": {"configMap": {"name": "outside"}},
    "secret": {"secret": {"secretName": "outside"}},
    "no source": {},
}
# `build` moves the keys "container" and "sidecars" into the pod's list of containers.
_POD = {
    **_under("container", _CONTAINER),
    "sidecar": _optional("sidecars", {"log": [{"name": "log", "image": "example.com/log:1"}]}),
    "volume": _optional(
        "pod.spec.volumes", {name: [{"name": "data", **source}] for name, source in _VOLUME_SOURCES.items()}
    ),
    "account": _scalars("pod.spec.serviceAccountName", "default", "outside"),
    "nodeSelector": _map("pod.spec.nodeSelector", zone="a", disk="ssd"),
    "tolerations": _optional("pod.spec.tolerations", {"all": [{"operator": "Exists"}], "empty": []}),
    "pod annotations": _map("pod.metadata.annotations", checksum="1", scrape="true"),
}
_SELECTOR = {
    app: {"spec": {"selector": {"matchLabels": {"app": app}}}, "pod": {"metadata": {"labels": {"app": app}}}}
    for app in ("a", "b")
}
_REPLICAS = {"0": {"spec": {"replicas": 0}}, "1": {"spec": {"replicas": 1}}, "unset": {}}
_RESTART = _values("pod.spec.restartPolicy", {"Never": "Never", "OnFailure": "OnFailure"})


def _strategies(path, other, **rolling):
    return _optional(
        path,
        {
            "RollingUpdate": {"type": "RollingUpdate"},
            "tuned": {"type": "RollingUpdate", "rollingUpdate": rolling},
            other: {"type": other},
            f"{other} with null": {"type": other, "rollingUpdate": None},
            "empty": {},
        },
    )


def _label_selectors(path):
    expression = {"key": "app", "operator": "In", "values": ["a", "b"]}
    return _values(
        path,
        {
            "labels": {"matchLabels": {"app": "a"}},
            "more labels": {"matchLabels": {"app": "a", "tier": "web"}},
            "expression": {"matchExpressions": [expression]},
            "empty": {},
        },
    )


def _rule(*verbs):
    return {"apiGroups": [""], "resources": ["pods"], "verbs": list(verbs)}


def _backend(**port):
    return {"service": {"name": "outside", "port": port}}


def _route(backend):
    path = {"path": "/", "pathType": "Prefix", "backend": backend}
    return {"rules": [{"host": "example.com", "http": {"paths": [path]}}]}


def _metric(resource, **target):
    return [{"type": "Resource", "resource": {"name": resource, "target": target}}]


def _claim(size):
    return {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}


_METADATA = {
    "labels": _map("metadata.labels", team="a", tier="web"),
    "annotations": _map("metadata.annotations", note="a", owner="b"),
}
_BUCKET = {"resource": {"apiGroup": "example.com", "kind": "Bucket", "name": "outside"}}
_RBAC = "rbac.authorization.k8s.io"


@dataclass(frozen=True)
class Kind:
    api_version: str
    plural: str
    aspects: dict
    base: dict = field(default_factory=dict)
    pod_path: str = ""
    weight: int = 1  # how often a history has this kind


KINDS = {
    "Service": Kind(
        "v1",
        "services",
        {
            # `build` turns the key "fixed" into addresses and ports that no other object of a history has.
            "type": {
                "unset": {},
                "ClusterIP": {"spec": {"type": "ClusterIP"}},
                "headless": {"spec": {"clusterIP": "None"}},
                "fixed IP": {"fixed": "clusterIP"},
                "NodePort": {"spec": {"type": "NodePort"}},
                "fixed NodePort": {"spec": {"type": "NodePort"}, "fixed": "nodePort"},
                "LoadBalancer": {"spec": {"type": "LoadBalancer"}},
                "fixed LoadBalancer": {"spec": {"type": "LoadBalancer"}, "fixed": "nodePort"},
                "local LoadBalancer": {"spec": {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}},
                "ExternalName": {"spec": {"type": "ExternalName", "externalName": "example.com"}},
            },
            "ports": _values(
                "spec.ports",
                {
                    "80": [_port(80)],
                    "81": [_port(81)],
                    "http 80": [_port(80, "http")],
                    "http 81": [_port(81, "http")],
                    "web 80": [_port(80, "web", targetPort="web")],
                    "two": [_port(80, "http"), _port(443, "https", targetPort=8443)],
                    "two swapped": [_port(443, "http"), _port(80, "https")],
                    "TCP and UDP": [_port(80, "http"), _port(80, "quic", protocol="UDP")],
                },
            ),
            "selector": _map("spec.selector", app="a", tier="web"),
            "affinity": _scalars("spec.sessionAffinity", "ClientIP"),
        },
        weight=5,
    ),
    "Deployment": Kind(
        "apps/v1",
        "deployments",
        {
            **_POD,
            "selector": _SELECTOR,
            "replicas": _REPLICAS,
            "strategy": _strategies("spec.strategy", "Recreate", maxSurge=2),
            "history": _scalars("spec.revisionHistoryLimit", 3),
        },
        pod_path="spec.template",
        weight=4,
    ),
    "Widget": Kind(
        f"{GROUP}/v1",
        "widgets",
        {
            "version": {
                "v1": {},
                "v2": {"apiVersion": f"{GROUP}/v2"},
                "v2 with access": {"apiVersion": f"{GROUP}/v2", "spec": {"access": "write"}},
            },
            "size": _scalars("spec.size", 2, None),
            "class": _values("spec.class", {"a": "a", "b": "b"}),
            "atomic": _map("spec.atomic", a="1", b="2"),
            "granular": _map("spec.granular", a="1", b="2"),
            "nested": _optional(
                "spec.nested",
                {
                    "heal": {"auto": {"heal": True}},
                    "both": {"auto": {"heal": False, "prune": True}},
                    "empty inside": {"auto": {}},
                    "null inside": {"auto": None},
                    "empty": {},
                },
            ),
            "keyed": _optional(
                "spec.keyed",
                {
                    "a": [{"name": "a"}],
                    "a weighted": [{"name": "a", "weight": 5}],
                    "b then a": [{"name": "b"}, {"name": "a", "weight": None}],
                    "empty": [],
                },
            ),
            "set": _optional("spec.set", {"a": ["a"], "b then a": ["b", "a"], "null": None}),
            "free": _optional(
                "spec.free", {"map": {"a": {"b": 1}}, "list": {"a": [1]}, "emptied": {"a": {}}, "empty": {}}
            ),
        },
        weight=4,
    ),
    "ConfigMap": Kind(
        "v1",
        "configmaps",
        {
            "data": _map("data", a="1", b="2"),
            "binary": _optional("binaryData", {"one": {"c": "AAE="}}),
            "immutable": _scalars("immutable", False, True),
        },
    ),
    "Secret": Kind(
        "v1",
        "secrets",
        {
            "data": _map("data", a="MQ==", b="Mg=="),
            "stringData": _map("stringData", c="3", d="4"),
            "type": _scalars("type", "Opaque", "example.com/token"),
            "immutable": _scalars("immutable", False, True),
        },
        weight=2,
    ),
    "StatefulSet": Kind(
        "apps/v1",
        "statefulsets",
        {
            **_POD,
            "selector": _SELECTOR,
            "replicas": _REPLICAS,
            "strategy": _strategies("spec.updateStrategy", "OnDelete", partition=1),
            "policy": _scalars("spec.podManagementPolicy", "Parallel"),
            "claims": _optional(
                "spec.volumeClaimTemplates",
                {size: [{"metadata": {"name": "disk"}, "spec": _claim(size)}] for size in ("1Gi", "2Gi")},
            ),
        },
        {"spec": {"serviceName": "outside"}},
        pod_path="spec.template",
        weight=2,
    ),
    "DaemonSet": Kind(
        "apps/v1",
        "daemonsets",
        {
            **_POD,
            "selector": _SELECTOR,
            "strategy": _strategies("spec.updateStrategy", "OnDelete", maxUnavailable=2),
        },
        pod_path="spec.template",
    ),
    "Job": Kind(
        "batch/v1",
        "jobs",
        {
            **{name: _POD[name] for name in ("image", "env", "account", "nodeSelector")},
            "restart": _RESTART,
            "backoff": _scalars("spec.backoffLimit", 1),
            "deadline": _scalars("spec.activeDeadlineSeconds", 600, 900),
            "completions": _scalars("spec.completions", 2),
        },
        {"spec": {"suspend": True}},
        pod_path="spec.template",
    ),
    "CronJob": Kind(
        "batch/v1",
        "cronjobs",
        {
            **_POD,
            "restart": _RESTART,
            "schedule": _values("spec.schedule", {"yearly": "@yearly", "monthly": "0 0 1 * *"}),
            "concurrency": _scalars("spec.concurrencyPolicy", "Forbid"),
        },
        {"spec": {"suspend": True}},
        pod_path="spec.jobTemplate.spec.template",
    ),
    "ServiceAccount": Kind(
        "v1",
        "serviceaccounts",
        {
            "token": _scalars("automountServiceAccountToken", False, None),
            "pull secrets": _optional("imagePullSecrets", {"a": [{"name": "a"}], "empty": [], "null": None}),
            "secrets": _optional("secrets", {"a": [{"name": "a"}], "b": [{"name": "b"}]}),
        },
    ),
    "Role": Kind(
        f"{_RBAC}/v1",
        "roles",
        {
            "rules": _optional(
                "rules",
                {"get": [_rule("get")], "two": [_rule("list"), _rule("get")], "empty": [], "null": None},
            )
        },
    ),
    "RoleBinding": Kind(
        f"{_RBAC}/v1",
        "rolebindings",
        {
            "role": _values("roleRef.name", {"view": "view", "edit": "edit"}),
            "subjects": _optional(
                "subjects",
                {
                    "user": [{"kind": "User", "name": "someone"}],
                    "account": [{"kind": "ServiceAccount", "name": "a", "namespace": "outside"}],
                    "empty": [],
                },
            ),
        },
        {"roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole"}},
    ),
    "Ingress": Kind(
        "networking.k8s.io/v1",
        "ingresses",
        {
            "backend": _values(
                "spec",
                {
                    "default by number": {"defaultBackend": _backend(number=80)},
                    "default by name": {"defaultBackend": _backend(name="http")},
                    "default resource": {"defaultBackend": _BUCKET},
                    "rule by number": _route(_backend(number=80)),
                    "rule by name": _route(_backend(name="http")),
                },
            ),
            "class": _scalars("spec.ingressClassName", "a", "b"),
            "tls": _optional("spec.tls", {"one": [{"hosts": ["example.com"]}], "null": None}),
        },
    ),
    "NetworkPolicy": Kind(
        "networking.k8s.io/v1",
        "networkpolicies",
        {
            "selector": _label_selectors("spec.podSelector"),
            "ingress": _optional("spec.ingress", {"all": [{}], "port": [{"ports": [_port(80)]}], "none": []}),
            "egress": _optional("spec.egress", {"pods": [{"to": [{"podSelector": {}}]}], "null": None}),
            "types": _optional("spec.policyTypes", {"both": ["Ingress", "Egress"]}),
        },
    ),
    "PodDisruptionBudget": Kind(
        "policy/v1",
        "poddisruptionbudgets",
        {
            "limit": _values(
                "spec",
                {
                    "minAvailable": {"minAvailable": 1},
                    "percentage": {"minAvailable": "50%"},
                    "maxUnavailable": {"maxUnavailable": 1},
                    "maxUnavailable with null": {"maxUnavailable": 1, "minAvailable": None},
                },
            ),
            "selector": _label_selectors("spec.selector"),
        },
    ),
    "HorizontalPodAutoscaler": Kind(
        "autoscaling/v2",
        "horizontalpodautoscalers",
        {
            "metrics": {
                **_optional(
                    "spec.metrics",
                    {
                        "cpu": _metric("cpu", type="Utilization", averageUtilization=50),
                        "memory": _metric("memory", type="AverageValue", averageValue="1Gi"),
                    },
                ),
                "behavior": _nested("spec.behavior.scaleDown.stabilizationWindowSeconds", 60),
                "v1": {"apiVersion": "autoscaling/v1", "spec": {"targetCPUUtilizationPercentage": 60}},
            },
            "min": _scalars("spec.minReplicas", 2),
            "max": _values("spec.maxReplicas", {"3": 3, "5": 5}),
        },
        {"spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "outside"}}},
    ),
    "PersistentVolumeClaim": Kind(
        "v1",
        "persistentvolumeclaims",
        {
            "size": _values("spec", {size: _claim(size) for size in ("1Gi", "1024Mi", "2Gi")}),
            "class": _scalars("spec.storageClassName", "a", "b"),
        },
    ),
}


def aspects_of(kind):
    return KINDS[kind].aspects | _METADATA


@dataclass(frozen=True)
class Variant:
    """One object, described by the names of its variants."""

    kind: str
    name: str
    slot: int  # selects its fixed ports and address, which it keeps when it is renamed
    choices: dict  # by aspect; an aspect that is left out has its first variant
    opt_ins: frozenset = frozenset()

    @property
    def key(self):
        return self.kind, self.name

    def __str__(self):
        words = [f"{aspect}={choice}" for aspect, choice in self.choices.items()]
        words += sorted(annotation.rpartition("/")[2] for annotation in self.opt_ins)
        return f"{self.kind} {self.name} [{', '.join(words)}]"

    def build(self):
        kind = KINDS[self.kind]
        body = merged(manifest(kind.api_version, self.kind, self.name), kind.base)
        for aspect, variants in aspects_of(self.kind).items():
            body = merged(body, variants[self.choices.get(aspect, next(iter(variants)))])
        for annotation in sorted(self.opt_ins):
            body = merged(body, {"metadata": {"annotations": {annotation: "enabled"}}})
        if kind.pod_path:
            containers = [{"name": "main", **body.pop("container")}, *body.pop("sidecars", [])]
            pod = merged(body.pop("pod"), {"spec": {"containers": containers}})
            body = merged(body, _nested(kind.pod_path, pod))
        # The server allocates from the low ends of these ranges only when the rest is used up.
        match body.pop("fixed", None):
            case "clusterIP":
                body["spec"]["clusterIP"] = f"10.96.0.{100 + self.slot}"
            case "nodePort":
                for index, port in enumerate(body["spec"]["ports"]):
                    port["nodePort"] = 30010 + 2 * self.slot + index
        return body


def widget_definition():
    """Return the CRD of `Widget`. Only its second version has the field `access`, which has a default."""

    def struct(**properties):
        return {"type": "object", "properties": properties}

    def version(name, **more):
        strings = {"type": "object", "additionalProperties": {"type": "string"}}
        item = struct(name={"type": "string"}, weight={"type": "integer", "default": 1})
        spec = struct(
            size={"type": "integer", "default": 1},
            atomic=strings | {"x-kubernetes-map-type": "atomic"},
            granular=strings,
            nested=struct(auto=struct(heal={"type": "boolean"}, prune={"type": "boolean"})),
            keyed={
                "type": "array",
                "items": item | {"required": ["name"]},
                "x-kubernetes-list-type": "map",
                "x-kubernetes-list-map-keys": ["name"],
            },
            set={"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"},
            free={"type": "object", "x-kubernetes-preserve-unknown-fields": True},
            **more,
        )
        # The message avoids the word "immutable", because a refusal must be recognized by its behavior.
        is_fixed = {"rule": "self == oldSelf", "message": "is chosen once"}
        spec["properties"]["class"] = {"type": "string", "x-kubernetes-validations": [is_fixed]}
        schema = {"openAPIV3Schema": struct(spec=spec)}
        return {"name": name, "served": True, "storage": name == "v2", "schema": schema}

    spec = {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [version("v1"), version("v2", access={"type": "string", "default": "read"})],
    }
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"widgets.{GROUP}", spec=spec)
