"""Compares the table of fields with its sources. With UPDATE_FIELDS=1, the first test rewrites the file."""

import json
import os

import yaml

from reconciler.desired import builtin_fields
from tests.support.repo import CHECKOUT

TABLE = CHECKOUT / "reconciler/desired/builtin_fields.txt"
KINDS = {
    "v1": "ConfigMap LimitRange Namespace PersistentVolume PersistentVolumeClaim Pod ResourceQuota Secret "
    "Service ServiceAccount",
    "apps/v1": "DaemonSet Deployment ReplicaSet StatefulSet",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "batch/v1": "CronJob Job",
    "networking.k8s.io/v1": "Ingress NetworkPolicy",
    "policy/v1": "PodDisruptionBudget",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "scheduling.k8s.io/v1": "PriorityClass",
    "storage.k8s.io/v1": "StorageClass",
}


def test_kubernetes_fields_are_the_servers(cluster):
    definitions, rows = json.loads(cluster.kubectl("get", "--raw", "/openapi/v2"))["definitions"], {}

    def type_of(schema):
        if inner := schema.get("additionalProperties"):
            return type_of(inner) and f"{{{type_of(inner)}}}"
        reference = schema.get("items", schema).get("$ref", "").rpartition("/")[2]
        name = reference.rpartition(".")[2]
        return add(name, reference) if "properties" in definitions.get(reference, {}) else ""

    def add(name, reference):
        properties = sorted(definitions[reference]["properties"].items())
        typed = ((field, "" if field == "status" else type_of(schema)) for field, schema in properties)
        row = " ".join(f"{field}={inner}" if inner else field for field, inner in typed)
        assert rows.setdefault(name, row) == row, f"two types are named {name}"
        return name

    for reference, definition in definitions.items():
        for item in definition.get("x-kubernetes-group-version-kind", []):
            api_version = f"{item['group']}/{item['version']}".lstrip("/")
            if item["kind"] in KINDS.get(api_version, "").split():
                add(f"{api_version} {item['kind']}", reference)
    text = "".join(f"{name}: {row}\n" for name, row in sorted(rows.items()))
    if os.environ.get("UPDATE_FIELDS"):
        TABLE.write_text(text)
    assert TABLE.read_text() == text


def test_mindclusters_fields_are_those_of_its_crds(corpus):
    compared = []

    def compare(name, schema):
        schema = schema["additionalProperties"] if name.startswith("{") else schema.get("items", schema)
        known = builtin_fields.fields_by_type()[name.strip("{}")]
        assert known.keys() == schema["properties"].keys()
        compared.append(name)
        for field, inner in known.items():
            if inner not in ("", "ObjectMeta", "PodTemplateSpec"):
                compare(inner, schema["properties"][field])

    for file in ("operator/ascend-operator.yaml", "volcano/volcano-v1.9.0.yaml"):
        for item in filter(None, yaml.load_all((corpus / "components" / file).read_text(), yaml.CSafeLoader)):
            for version in item["spec"]["versions"] if item["kind"] == "CustomResourceDefinition" else ():
                name = f"{item['spec']['group']}/{version['name']} {item['spec']['names']['kind']}"
                if name in builtin_fields.fields_by_type():
                    compare(name, version["schema"]["openAPIV3Schema"])
    assert len(compared) == 12
