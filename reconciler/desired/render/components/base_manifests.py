"""Our own manifests of the v7.3 components. They keep the vendor's names, so either replaces the other."""

from reconciler.ascend import components as vendor
from reconciler.ascend import labels, rank_table
from reconciler.core.objects import ACJOB, Json
from reconciler.desired.render.components.manifest_parts import (
    DRIVER,
    LOCAL_TIME,
    OUR_TOLERATIONS,
    Mount,
    access,
    container,
    workload,
)

_LOGS = "/var/log/mindx-dl"
_CREATED = "DirectoryOrCreate"
_READ = "get list watch"
_UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_NODE_NAME = {"NODE_NAME": "spec.nodeName"}
# The DaemonSet's name without Volcano, and with it.
_PLUGIN_NAMES = {
    "Ascend910": ("-daemonset", "-daemonset-910"),
    "Ascend310P": ("310p-daemonset", "3-daemonset-310p"),
    "Ascend310": ("2-daemonset", "2-daemonset-310"),
}


def device_plugin(tag: str, chip_type: str, *, volcano: bool) -> list[Json]:
    program, suffix = vendor.DEVICE_PLUGIN, chip_type.removeprefix("Ascend").lower()
    is_910, splits = chip_type == "Ascend910", volcano and chip_type != "Ascend310"
    account = f"ascend-device-plugin-sa-{suffix}"
    grants = {
        "pods": f"{_READ} update patch",
        "nodes": "get patch",
        "nodes/proxy": "get",
        "nodes/status": "get update patch",
        "configmaps": f"{_READ if is_910 else 'get'} create update",
        "events": "create",
    }
    mounts = {
        Mount("device-plugin", "/var/lib/kubelet/device-plugins"): True,
        Mount("pod-resource", "/var/lib/kubelet/pod-resources"): True,
        DRIVER: True,
        Mount("log-path", f"{_LOGS}/devicePlugin", "Directory"): True,
        Mount("tmp", "/tmp"): True,
        LOCAL_TIME: True,
        Mount("vnpucfg", "/etc/vnpu.cfg", "File"): splits,
        Mount("vnpu-cut", "/run/vnpu_cfg_lock", _CREATED): splits and is_910,
        Mount("reset-config-dir", "/user/restore/reset", _CREATED): volcano and is_910,
        Mount("lingqu-log", "/var/log/lingqu", _CREATED): is_910,
        Mount("data-trace-file-dir", "/user/cluster-info/datatrace-config", _CREATED): is_910,
    }
    script = f"{program.binary} -useAscendDocker=true" + " -volcanoType=true" * volcano
    script += (
        " -presetVirtualDevice=true" * splits + f" -logFile={_LOGS}/devicePlugin/devicePlugin.log -logLevel=0"
    )
    security = {"privileged": True, "readOnlyRootFilesystem": chip_type != "Ascend310P"}
    env = _NODE_NAME | {"HOST_IP": "status.hostIP"}
    main = container(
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
    name, role = program.workload + _PLUGIN_NAMES[chip_type][volcano], "pods-node-ascend-device-plugin-role"
    wanted = [mount for mount, needed in mounts.items() if needed]
    return [
        *access(program.namespace, account, f"{role}-{suffix}", f"{role}binding-{suffix}", grants),
        workload("DaemonSet", program.namespace, name, vendor.PLUGIN_POD, main, wanted, pod),
    ]


def noded(tag: str) -> list[Json]:
    namespace, name = vendor.NODED.namespace, vendor.NODED.workload
    grants = {"configmaps": f"{_READ} create update delete", "nodes": "patch"}
    mounts = [
        Mount("log-noded", f"{_LOGS}/noded", "Directory"),
        DRIVER,
        LOCAL_TIME,
        Mount("dev-dir", "/dev", "Directory"),
        Mount("pingmesh-result", "/user/mind-cluster/pingmesh", _CREATED),
        Mount("slownode", "/user/cluster-info/profiling", _CREATED),
    ]
    script = f"/usr/local/bin/noded -logFile={_LOGS}/noded/noded.log -logLevel=0"
    env = _NODE_NAME | {"XDL_IP": "status.hostIP"}
    main = container(name, f"noded:{tag}", script, "500m", "300Mi", {"privileged": True}, env)
    pod = {"serviceAccountName": name, "nodeSelector": labels.WORKER, "tolerations": OUR_TOLERATIONS}
    return [
        *access(namespace, name, "pods-noded-role", "pods-noded-rolebinding", grants),
        workload("DaemonSet", namespace, name, {"app": name}, main, mounts, pod),
    ]


def clusterd(tag: str) -> list[Json]:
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
        Mount("log-clusterd", f"{_LOGS}/clusterd", "Directory"),
        LOCAL_TIME,
        Mount("config-clusterd", "/user1/mindx-dl/clusterd", _CREATED),
        Mount("slownode", "/user/slownode-cluster", _CREATED),
    ]
    script = f"/usr/local/bin/clusterd -logFile={_LOGS}/clusterd/clusterd.log -logLevel=0"
    env = _NODE_NAME | {"POD_IP": "status.podIP"}
    main = container(name, f"clusterd:{tag}", script, "1", "1Gi", _UNPRIVILEGED, env)
    pod = {"serviceAccountName": name, "nodeSelector": labels.MANAGEMENT}
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "clusterd-grpc-svc", "namespace": namespace},
        "spec": {"selector": {"app": name}, "ports": [{"protocol": "TCP", "port": 8899, "targetPort": 8899}]},
    }
    return [
        *access(namespace, name, "pods-clusterd-role", "pods-clusterd-rolebinding", grants),
        workload("Deployment", namespace, name, {"app": name}, main, mounts, pod),
        service,
    ]


def operator(tag: str) -> list[Json]:
    namespace, name = vendor.OPERATOR.namespace, vendor.OPERATOR.workload
    manage = f"{_READ} create update delete"
    # `collectionCreate`, `queue/status` and that group's `priorityclasses` name nothing; the vendor has them.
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
        Mount("ascend-operator-log", f"{_LOGS}/ascend-operator", "Directory"),
        LOCAL_TIME,
        Mount("ranktable-dir", rank_table.ROOT, _CREATED),
    ]
    script = "ascend-operator --kubeApiQps=800 --kubeApiBurst=800 --enableGangScheduling=true"
    script += f" --logFile={_LOGS}/ascend-operator/ascend-operator.log --logLevel=0"
    security = _UNPRIVILEGED | {"runAsUser": 9000, "runAsGroup": 9000}
    main = container("manager", f"ascend-operator:{tag}", script, "2", "3Gi", security, {})
    pod = {"serviceAccountName": name, "nodeSelector": labels.MANAGEMENT, "terminationGracePeriodSeconds": 10}
    return [
        _acjob_definition(),
        *access(namespace, name, f"{name}-role", f"{name}-rolebinding", grants),
        workload("Deployment", namespace, name, {"app": "controller-manager"}, main, mounts, pod),
    ]


def _acjob_definition() -> Json:
    """The pod template is let through as it is: the server checks each pod that is made from it."""

    def fields(**properties: Json) -> Json:
        return {"type": "object", "properties": properties}

    text, number, anything = (
        {"type": "string"},
        {"type": "integer"},
        {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    )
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
