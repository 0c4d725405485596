"""The built-in manifests of the MindCluster v7.3 components.

The objects have the same names as in the vendor's manifests. A cluster can therefore switch between the
built-in manifests and the vendor's. The Device Plugin for the Ascend 950, which v7.3 lacks, follows v26.0.
"""

from reconciler.ascend import components as vendor
from reconciler.ascend import labels, rank_table
from reconciler.ascend.products import ASCEND_950
from reconciler.core.objects import ACJOB, Json
from reconciler.desired.render.components.manifest_parts import (
    DRIVER,
    LOCAL_TIME,
    OUR_TOLERATIONS,
    HostMount,
    build_container,
    build_workload,
    rbac_objects,
)

_LOGS = "/var/log/mindx-dl"
_CREATE_IF_MISSING = "DirectoryOrCreate"
_READ = "get list watch"
_UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_NODE_NAME = {"NODE_NAME": "spec.nodeName"}
_DPU_CONFIG = HostMount(
    "dpu-config", "/user/mindx-dl/dpu-config", _CREATE_IF_MISSING, mount_path="/user/mindx-dl/dpu"
)
# By chip type: the end of the DaemonSet's name without Volcano, and with Volcano.
_PLUGIN_NAME_SUFFIXES = {
    "Ascend910": ("-daemonset", "-daemonset-910"),
    "Ascend310P": ("310p-daemonset", "3-daemonset-310p"),
    "Ascend310": ("2-daemonset", "2-daemonset-310"),
    ASCEND_950: ("-daemonset-npu", "-daemonset-npu"),
}


def device_plugin(tag: str, chip_type: str, *, volcano: bool) -> list[Json]:
    """Return the Kubernetes objects that install the Device Plugin for one chip type."""
    program = vendor.DEVICE_PLUGIN
    suffix = chip_type.removeprefix("Ascend").lower()
    is_server = chip_type in ("Ascend910", ASCEND_950)
    supports_vnpus = volcano and chip_type != "Ascend310"
    account = f"ascend-device-plugin-sa-{suffix}"
    grants = {
        "pods": f"{_READ} update patch",
        "nodes": "get patch",
        "nodes/proxy": "get",
        "nodes/status": "get update patch",
        "configmaps": f"{_READ if is_server else 'get'} create update",
        "events": "create",
    }
    is_needed = {
        HostMount("device-plugin", "/var/lib/kubelet/device-plugins"): True,
        HostMount("pod-resource", "/var/lib/kubelet/pod-resources"): True,
        DRIVER: True,
        HostMount("log-path", f"{_LOGS}/devicePlugin", "Directory"): True,
        HostMount("tmp", "/tmp"): True,
        LOCAL_TIME: True,
        HostMount("vnpucfg", "/etc/vnpu.cfg", "File"): supports_vnpus,
        HostMount("vnpu-cut", "/run/vnpu_cfg_lock", _CREATE_IF_MISSING): supports_vnpus and is_server,
        HostMount("reset-config-dir", "/user/restore/reset", _CREATE_IF_MISSING): volcano and is_server,
        HostMount("lingqu-log", "/var/log/lingqu", _CREATE_IF_MISSING): is_server,
        HostMount(
            "data-trace-file-dir", "/user/cluster-info/datatrace-config", _CREATE_IF_MISSING
        ): is_server,
        _DPU_CONFIG: volcano and chip_type == ASCEND_950,
    }
    script = f"{program.binary} -useAscendDocker=true"
    if volcano:
        script += " -volcanoType=true"
    if supports_vnpus:
        script += " -presetVirtualDevice=true"
    script += f" -logFile={_LOGS}/devicePlugin/devicePlugin.log -logLevel=0"
    security = {"privileged": True, "readOnlyRootFilesystem": chip_type != "Ascend310P"}
    env = _NODE_NAME | {"HOST_IP": "status.hostIP"}
    container = build_container(
        "device-plugin-01", f"ascend-k8sdeviceplugin:{tag}", script, "500m", "500Mi", security, env
    )
    pod: Json = {
        "serviceAccountName": account,
        "priorityClassName": "system-node-critical",
        "nodeSelector": {labels.ACCELERATOR: f"huawei-{chip_type}"},
        "tolerations": [
            {"key": "CriticalAddonsOnly", "operator": "Exists"},
            {"key": labels.RESOURCE_PREFIX + chip_type, "operator": "Exists", "effect": "NoSchedule"},
            {"key": "device-plugin", "operator": "Equal", "value": "v2", "effect": "NoSchedule"},
            *OUR_TOLERATIONS,
        ],
    }
    if chip_type == "Ascend310P":  # a SoC board needs another image
        term = {"matchExpressions": [{"key": labels.SERVER_TYPE, "operator": "NotIn", "values": ["soc"]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        pod["affinity"] = {"nodeAffinity": required}
    suffix_without_volcano, suffix_with_volcano = _PLUGIN_NAME_SUFFIXES[chip_type]
    name = program.workload + (suffix_with_volcano if volcano else suffix_without_volcano)
    role = "pods-node-ascend-device-plugin-role"
    needed_mounts = [mount for mount, needed in is_needed.items() if needed]
    return [
        *rbac_objects(program.namespace, account, f"{role}-{suffix}", f"{role}binding-{suffix}", grants),
        build_workload(
            "DaemonSet", program.namespace, name, vendor.PLUGIN_POD, container, needed_mounts, pod
        ),
    ]


def noded(tag: str) -> list[Json]:
    """Return the Kubernetes objects that install MindCluster's NodeD."""
    namespace, name = vendor.NODED.namespace, vendor.NODED.workload
    grants = {"configmaps": f"{_READ} create update delete", "nodes": "patch"}
    mounts = [
        HostMount("log-noded", f"{_LOGS}/noded", "Directory"),
        DRIVER,
        LOCAL_TIME,
        HostMount("dev-dir", "/dev", "Directory"),
        HostMount("pingmesh-result", "/user/mind-cluster/pingmesh", _CREATE_IF_MISSING),
        HostMount("slownode", "/user/cluster-info/profiling", _CREATE_IF_MISSING),
    ]
    script = f"/usr/local/bin/noded -logFile={_LOGS}/noded/noded.log -logLevel=0"
    env = _NODE_NAME | {"XDL_IP": "status.hostIP"}
    container = build_container(name, f"noded:{tag}", script, "500m", "300Mi", {"privileged": True}, env)
    pod = {"serviceAccountName": name, "nodeSelector": labels.WORKER, "tolerations": OUR_TOLERATIONS}
    return [
        *rbac_objects(namespace, name, "pods-noded-role", "pods-noded-rolebinding", grants),
        build_workload("DaemonSet", namespace, name, {"app": name}, container, mounts, pod),
    ]


def clusterd(tag: str) -> list[Json]:
    """Return the Kubernetes objects that install MindCluster's ClusterD."""
    namespace, name = vendor.CLUSTERD.namespace, vendor.CLUSTERD.workload
    grants = {
        "pods": f"{_READ} update patch",
        "nodes": f"{_READ} patch",
        "nodes/status": "get patch",
        "configmaps": f"{_READ} create update patch delete",
        "services": "get",
        "events": "list",
        "jobs.batch": "get",
        "jobs.batch.volcano.sh": f"{_READ} update delete",
        "podgroups.scheduling.volcano.sh": f"{_READ} update patch",
        "podgroups.scheduling.incubator.k8s.io": f"{_READ} update patch",
        "ascendjobs.mindxdl.gitee.com": f"{_READ} update",
    }
    mounts = [
        HostMount("log-clusterd", f"{_LOGS}/clusterd", "Directory"),
        LOCAL_TIME,
        HostMount("config-clusterd", "/user1/mindx-dl/clusterd", _CREATE_IF_MISSING),
        HostMount("slownode", "/user/slownode-cluster", _CREATE_IF_MISSING),
    ]
    script = f"/usr/local/bin/clusterd -logFile={_LOGS}/clusterd/clusterd.log -logLevel=0"
    env = _NODE_NAME | {"POD_IP": "status.podIP"}
    container = build_container(name, f"clusterd:{tag}", script, "1", "1Gi", _UNPRIVILEGED, env)
    pod = {"serviceAccountName": name, "nodeSelector": labels.MANAGEMENT}
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "clusterd-grpc-svc", "namespace": namespace},
        "spec": {"selector": {"app": name}, "ports": [{"protocol": "TCP", "port": 8899, "targetPort": 8899}]},
    }
    return [
        *rbac_objects(namespace, name, "pods-clusterd-role", "pods-clusterd-rolebinding", grants),
        build_workload("Deployment", namespace, name, {"app": name}, container, mounts, pod),
        service,
    ]


def operator(tag: str) -> list[Json]:
    """Return the Kubernetes objects that install the Ascend Operator, including the AscendJob CRD."""
    namespace, name = vendor.OPERATOR.namespace, vendor.OPERATOR.workload
    manage = f"{_READ} create update delete"
    # The verb `collectionCreate`, and Volcano's `queue/status` and `priorityclasses`, do not exist.
    # They are here only because the vendor's manifest has them.
    grants = {
        "pods": f"{manage} collectionCreate",
        "configmaps": manage,
        "services": f"{_READ} create delete",
        "events": "list watch create patch delete",
        "ascendjobs.mindxdl.gitee.com": f"{manage} patch",
        "ascendjobs/status.mindxdl.gitee.com": "get update patch",
        "ascendjobs/finalizers.mindxdl.gitee.com": "update",
        "podgroups.scheduling.volcano.sh": manage,
        "priorityclasses.scheduling.volcano.sh": "list watch",
        **dict.fromkeys(("queues.scheduling.volcano.sh", "queue/status.scheduling.volcano.sh"), _READ),
        **dict.fromkeys(
            ("jobs.batch.volcano.sh", "deployments.apps", "replicasets.apps", "statefulsets.apps"), _READ
        ),
    }
    mounts = [
        HostMount("ascend-operator-log", f"{_LOGS}/ascend-operator", "Directory"),
        LOCAL_TIME,
        HostMount("ranktable-dir", rank_table.ROOT, _CREATE_IF_MISSING),
    ]
    script = "ascend-operator --kubeApiQps=800 --kubeApiBurst=800 --enableGangScheduling=true"
    script += f" --logFile={_LOGS}/ascend-operator/ascend-operator.log --logLevel=0"
    security = _UNPRIVILEGED | {"runAsUser": 9000, "runAsGroup": 9000}
    container = build_container("manager", f"ascend-operator:{tag}", script, "2", "3Gi", security, {})
    pod = {"serviceAccountName": name, "nodeSelector": labels.MANAGEMENT, "terminationGracePeriodSeconds": 10}
    return [
        _acjob_crd(),
        *rbac_objects(namespace, name, f"{name}-role", f"{name}-rolebinding", grants),
        build_workload("Deployment", namespace, name, {"app": "controller-manager"}, container, mounts, pod),
    ]


def _acjob_crd() -> Json:
    """Return the AscendJob CRD.

    The schema accepts any pod template, because the API server validates each pod that is created from it.
    """

    def fields(**properties: Json) -> Json:
        return {"type": "object", "properties": properties}

    text = {"type": "string"}
    number = {"type": "integer"}
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    scheduling = fields(minAvailable=number, minResources=anything, priorityClass=text, queue=text)
    run_policy = fields(
        activeDeadlineSeconds=number,
        backoffLimit=number,
        cleanPodPolicy=text,
        ttlSecondsAfterFinished=number,
        schedulingPolicy=scheduling,
    )
    roles = {
        "type": "object",
        "additionalProperties": fields(replicas=number, restartPolicy=text, template=anything),
    }
    spec = fields(replicaSpecs=roles, runPolicy=run_policy, schedulerName=text, successPolicy=text)
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            {"name": "State", "type": "string", "jsonPath": ".status.conditions[-1:].type"},
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
        "schema": {"openAPIV3Schema": fields(spec=spec | {"required": ["replicaSpecs"]}, status=anything)},
    }
    group, kind = ACJOB
    names = {
        "kind": kind,
        "listKind": f"{kind}List",
        "plural": "ascendjobs",
        "singular": "ascendjob",
        "shortNames": ["acjob"],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"ascendjobs.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    }
