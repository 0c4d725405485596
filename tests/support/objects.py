"""Manifests and reports for tests. The vendor's format is written here once more, from its description."""

import hashlib
import json
import time

OURS = "npu-reconciler.dev/v1alpha1"
CHIP = "huawei.com/Ascend910"


def manifest(api_version, kind, name, metadata=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def config_map(name, metadata=None, **data):
    return manifest("v1", "ConfigMap", name, metadata, data=data or {"key": "value"})


def namespace(name, metadata=None):
    return manifest("v1", "Namespace", name, metadata)


def pool(nodes=("npu-1", "npu-2"), name="a2", **spec):
    return manifest(OURS, "NodePool", name, spec={"product": "atlas-800i-a2", "nodes": list(nodes), **spec})


def job(name="chat", **spec):
    image = {} if "template" in spec else {"image": "example.com/chat:1"}
    return manifest(OURS, "NPUJob", name, spec={"pool": "a2", "chips": 1, **image, **spec})


def policy(name="all", **spec):
    return manifest(OURS, "FaultPolicy", name, spec=spec)


def deployment(name="web", metadata=None, replicas=1, chips=0, pod_labels=None, **pod_spec):
    container = {"name": "main", "image": "example.com/web:1"}
    if chips:
        container["resources"] = {"limits": {CHIP: chips}}
    template = {
        "metadata": {"labels": {"app": name, **(pod_labels or {})}},
        "spec": {"containers": [container], **pod_spec},
    }
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", "Deployment", name, metadata, spec=spec)


def crd(group, scope="Namespaced", version="v1", fields=("size",)):
    spec = {"type": "object", "properties": {field: {"type": "integer"} for field in fields}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    return manifest(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        f"mice.{group}",
        spec={
            "group": group,
            "scope": scope,
            "names": {"kind": "Mouse", "plural": "mice"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    )


def report_data(unhealthy=(), level="SeparateNPU", age=0, devices=None):
    records = [
        {"fault_type": "CardUnhealthy", "npu_name": chip, "fault_handling": level, "fault_code": "80E3A201"}
        for chip in unhealthy
    ]
    if devices is None:
        devices = {f"{CHIP}-Fault": json.dumps(records), f"{CHIP}-Unhealthy": ",".join(unhealthy)}
    info = {"DeviceList": devices, "UpdateTime": int(time.time() - age)}
    code = hashlib.sha256(json.dumps(info, separators=(",", ":"), sort_keys=True).encode()).hexdigest()
    return {"DeviceInfoCfg": json.dumps({"DeviceInfo": info, "CheckCode": code})}


def device_info(node, unhealthy=(), **options):
    name = f"mindx-dl-deviceinfo-{node}"
    return config_map(name, {"namespace": "kube-system"}, **report_data(unhealthy, **options))


def aggregate(**unhealthy):
    reports = {
        f"mindx-dl-deviceinfo-{node}": {"DeviceList": {f"{CHIP}-Unhealthy": ",".join(chips)}}
        for node, chips in unhealthy.items()
    }
    name = "cluster-info-device-0"
    return config_map(name, {"namespace": "mindx-dl"}, **{name: json.dumps(reports) if reports else ""})
