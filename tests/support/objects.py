"""Manifests and reports for tests. The vendor's format is written here once more, from its description."""

import hashlib
import json
import time
from datetime import UTC, datetime

OURS = "npu-reconciler.dev/v1alpha1"
CHIP = "huawei.com/Ascend910"


def manifest(api_version, kind, name, metadata=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def places(value):
    """Yield every mapping or list in `value` with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def config_map(name, metadata=None, **data):
    return manifest("v1", "ConfigMap", name, metadata, data=data or {"key": "value"})


def namespace(name, metadata=None):
    return manifest("v1", "Namespace", name, metadata)


def pool(nodes=("npu-1", "npu-2"), name="a2", **spec):
    return manifest(OURS, "NodePool", name, spec={"product": "atlas-800i-a2", "nodes": list(nodes), **spec})


def job(name="chat", metadata=None, **spec):
    chips = {} if "vnpu" in spec else {"chips": 1}
    image = {} if "template" in spec else {"image": "example.com/chat:1"}
    return manifest(OURS, "NPUJob", name, metadata, spec={"pool": "a2", **chips, **image, **spec})


def component(kind, name="main", **spec):
    return manifest(OURS, kind, name, spec={"version": "v7.3.0", **spec})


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


def fault_record(chip, level, code, category="CardUnhealthy"):
    return {"fault_type": category, "npu_name": chip, "fault_handling": level, "fault_code": code}


def check_code(value):
    return hashlib.sha256(json.dumps(value, separators=(",", ":"), sort_keys=True).encode()).hexdigest()


def report_data(unhealthy=(), level="SeparateNPU", age=0, devices=None, now=None):
    if devices is None:
        records = [fault_record(chip, level, "80E3A201") for chip in unhealthy]
        devices = {f"{CHIP}-Fault": json.dumps(records), f"{CHIP}-Unhealthy": ",".join(unhealthy)}
    info = {"DeviceList": devices, "UpdateTime": int((now or time.time()) - age)}
    return {"DeviceInfoCfg": json.dumps({"DeviceInfo": info, "CheckCode": check_code(info)})}


def node_info_data(status, now):
    info = {"FaultDevList": [{"FaultCode": ["2C000031"]}], "NodeStatus": status}
    report = json.dumps({"NodeInfo": info, "CheckCode": check_code(info)})
    return {"NodeInfo": report, "updateTime": datetime.fromtimestamp(now, UTC).isoformat()}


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


def chip_policy(name="chips", **spec):
    return manifest(OURS, "ChipPolicy", name, spec=spec)


def moved(mode):
    """Metadata that makes us the evictor."""
    return {"annotations": {"npu-reconciler.dev/fault-scheduling": mode}}


def pod_template(chips=1, metadata=None, resource=CHIP, **pod_spec):
    container = {"name": "ascend", "image": "example.com/model:1"}
    if chips:
        container["resources"] = {bound: {resource: chips} for bound in ("requests", "limits")}
    return {"metadata": metadata or {}, "spec": {"containers": [container], **pod_spec}}


def replicated(kind, name, metadata=None, replicas=2, template=None, **spec):
    """A Deployment or StatefulSet."""
    template = template or pod_template()
    labels = {"app": name, **template["metadata"].get("labels", {})}
    spec |= {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    spec |= {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "template": template | {"metadata": template["metadata"] | {"labels": labels}},
    }
    return manifest("apps/v1", kind, name, metadata, spec=spec)


def batch_job(name, metadata=None, replicas=2, template=None, **spec):
    template = template or pod_template()
    template = template | {"spec": template["spec"] | {"restartPolicy": "Never"}}
    return manifest(
        "batch/v1", "Job", name, metadata, spec={"parallelism": replicas, "template": template, **spec}
    )


def vcjob(name, metadata=None, replicas=2, template=None, **spec):
    task = {"name": "w", "replicas": replicas, "template": template or pod_template()}
    usual = {
        "minAvailable": replicas,
        "maxRetry": 3,
        "policies": [{"event": "PodEvicted", "action": "RestartJob"}],
    }
    spec = {"schedulerName": "volcano", "queue": "default", "tasks": [task], **usual, **spec}
    return manifest("batch.volcano.sh/v1alpha1", "Job", name, metadata, spec=spec)


def acjob(name, metadata=None, replicas=2, template=None, **run_policy):
    role = {"restartPolicy": "Never", "template": template or pod_template()}
    metadata = {**(metadata or {}), "labels": {"framework": "pytorch", **(metadata or {}).get("labels", {})}}
    spec = {
        "schedulerName": "volcano",
        "runPolicy": {"schedulingPolicy": {"minAvailable": replicas, "queue": "default"}, **run_policy},
        "replicaSpecs": {"Master": role | {"replicas": 1}, "Worker": role | {"replicas": replicas - 1}},
    }
    return manifest("mindxdl.gitee.com/v1", "AscendJob", name, metadata, spec=spec)


def volcano_manifest(**params):
    """The least that has the shape of the vendor's."""

    def workload(name, script):
        container = {
            "name": name,
            "image": f"example.com/{name}:1",
            "command": ["/bin/ash"],
            "args": ["-c", script],
        }
        return replicated(
            "Deployment",
            name,
            {"namespace": "volcano-system"},
            1,
            {"metadata": {}, "spec": {"containers": [container]}},
        )

    arguments = json.dumps({"presetVirtualDevice": "true", **params})
    conf = (
        f"tiers: [{{plugins: [{{name: volcano-npu_v7.3.0}}]}}]\nconfigurations:\n- "
        f"name: init-params\n  arguments: {arguments}\n"
    )
    return [
        namespace("volcano-system"),
        config_map(
            "volcano-scheduler-configmap", {"namespace": "volcano-system"}, **{"volcano-scheduler.conf": conf}
        ),
        workload("volcano-scheduler", "umask 027; /vc-scheduler -v=2 2>&1"),
        workload("volcano-controllers", "/vc-controller-manager --worker-threads=6 2>&1"),
    ]


def annotated(**annotations):
    """Metadata. `argo_sync_wave` stands for Argo CD's `sync-wave`, and so for `flux_` and `our_`."""
    owners = {
        "argo": "argocd.argoproj.io",
        "flux": "kustomize.toolkit.fluxcd.io",
        "our": "npu-reconciler.dev",
        "helm": "helm.sh",
    }
    names = (name.partition("_") for name in annotations)
    keys = (f"{owners[owner]}/{name.replace('_', '-')}" for owner, _, name in names)
    return {"annotations": dict(zip(keys, annotations.values(), strict=True))}


def kustomization(*resources, **fields):
    return {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": list(resources),
        **fields,
    }


def chart(name, **fields):
    return {"apiVersion": "v2", "name": name, "version": "1.0.0", **fields}


def helm_chart(name="app", metadata=None, **spec):
    return manifest(OURS, "HelmChart", name, metadata, spec=spec)
