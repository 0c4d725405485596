"""Objects of other projects' workload kinds, and the pods that their controllers create from them."""

from typing import NamedTuple

from tests.support.objects import manifest, moved, pod_template, replicated

GRACE = moved("grace")


def custom(api_version, kind, spec, metadata=None):
    return manifest(api_version, kind, "w", GRACE | (metadata or {}), spec=spec)


def leader_worker_set(replicas=2, size=2, chips=1, **group):
    template = {"size": size, "workerTemplate": pod_template(chips), **group}
    spec = {"replicas": replicas, "leaderWorkerTemplate": template}
    return custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec)


def model_serving(replicas=2, chips=1, **spec):
    """Each serving group has two prefill replicas of two pods, and one decode pod."""
    template = {"spec": pod_template(chips)["spec"]}
    prefill = {"replicas": 2, "entryTemplate": template, "workerReplicas": 1, "workerTemplate": template}
    roles = [
        {"name": "prefill", **prefill},
        {"name": "decode", "entryTemplate": template, "workerReplicas": 0},
    ]
    spec = {"replicas": replicas, "template": {"roles": roles}, **spec}
    return custom("workload.serving.volcano.sh/v1alpha1", "ModelServing", spec)


def role_set(chips=1):
    """Two prefill replicas of two pods, and three decode pods."""
    roles = [
        {"name": "prefill", "replicas": 2, "podGroupSize": 2, "template": pod_template(chips)},
        {"name": "decode", "replicas": 3, "template": pod_template(chips)},
    ]
    return custom("orchestration.aibrix.ai/v1alpha1", "RoleSet", {"roles": roles})


def storm_service(replicas=2, chips=1, **spec):
    template = {"metadata": {"labels": {"app": "w"}}, "spec": role_set(chips)["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "w"}}, "template": template, **spec}
    return custom("orchestration.aibrix.ai/v1alpha1", "StormService", spec)


def ray_cluster(chips=1, metadata=None, **spec):
    """A head without chips, two replicas of two hosts, and three single workers."""
    group = {"rayStartParams": {}, "template": pod_template(chips)}
    spec = {
        "headGroupSpec": {"rayStartParams": {}, "template": pod_template(0)},
        "workerGroupSpecs": [
            {"groupName": "large", "replicas": 2, "numOfHosts": 2, **group},
            {"groupName": "small", "replicas": 3, **group},
        ],
        **spec,
    }
    return custom("ray.io/v1", "RayCluster", spec, metadata)


def ray_job(chips=1, **spec):
    spec = {"entrypoint": "python train.py", "rayClusterSpec": ray_cluster(chips)["spec"], **spec}
    return custom("ray.io/v1", "RayJob", spec)


def ray_service(chips=1, **spec):
    return custom("ray.io/v1", "RayService", {"rayClusterConfig": ray_cluster(chips)["spec"], **spec})


def pytorch_job(chips=1, restart_policy="OnFailure", **run_policy):
    role = {"restartPolicy": restart_policy, "template": pod_template(chips)}
    roles = {"Master": role, "Worker": role | {"replicas": 2}}
    return custom("kubeflow.org/v1", "PyTorchJob", {"pytorchReplicaSpecs": roles, "runPolicy": run_policy})


def mpi_job(chips=1, version="v2beta1", **run_policy):
    roles = {
        "Launcher": {"template": pod_template(0)},
        "Worker": {"replicas": 2, "template": pod_template(chips)},
    }
    return custom(f"kubeflow.org/{version}", "MPIJob", {"mpiReplicaSpecs": roles, "runPolicy": run_policy})


def job_set(chips=1, job=None, **spec):
    """Two Jobs of two pods."""
    job = {"parallelism": 2, "completions": 2, "template": pod_template(chips), **(job or {})}
    spec = {"replicatedJobs": [{"name": "workers", "replicas": 2, "template": {"spec": job}}], **spec}
    return custom("jobset.x-k8s.io/v1alpha2", "JobSet", spec)


def role_based_group(chips=1, **pattern):
    """Two prefill instances of a leader without chips and two workers, and three decode pods."""
    no_chips = {"spec": {"containers": [{"name": "ascend", "resources": None}]}}
    prefill = {
        "size": 3,
        "templateRef": {"name": "base", "patch": {}},
        "leaderTemplatePatch": no_chips,
        **pattern,
    }
    roles = [
        {"name": "prefill", "replicas": 2, "leaderWorkerPattern": prefill},
        {"name": "decode", "replicas": 3, "standalonePattern": {"template": pod_template(chips)}},
    ]
    spec = {"roles": roles, "roleTemplates": [{"name": "base", "template": pod_template(chips)}]}
    return custom("workloads.x-k8s.io/v1alpha2", "RoleBasedGroup", spec)


def old_role_based_group(chips=1):
    role = {
        "name": "prefill",
        "replicas": 2,
        "workload": {"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet"},
        "leaderWorkerSet": {"size": 3, "patchWorkerTemplate": pod_template(2 * chips)},
        "template": pod_template(chips),
    }
    return custom("workloads.x-k8s.io/v1alpha1", "RoleBasedGroup", {"roles": [role]})


def infer_service(chips=1, labels=None):
    """Two prefill instances of two pods, and one decode pod."""

    def role(name, instances, pods):
        return {
            "name": name,
            "replicas": instances,
            "workload": {"apiVersion": "apps/v1", "kind": "StatefulSet"},
            "metadata": {"labels": labels or {}},
            "spec": replicated("StatefulSet", name, replicas=pods, template=pod_template(chips))["spec"],
        }

    roles = [role("prefill", 2, 2), role("decode", 1, 1)]
    return custom("mindcluster.huawei.com/v1", "InferService", {"roles": roles})


def infer_service_set(replicas=2, chips=1, labels=None):
    spec = {"replicas": replicas, "template": infer_service(chips, labels)["spec"]}
    return custom("mindcluster.huawei.com/v1", "InferServiceSet", spec)


def rollout(replicas=3, chips=1, **spec):
    usual = replicated("Deployment", "w", replicas=replicas, template=pod_template(chips))["spec"]
    return custom("argoproj.io/v1alpha1", "Rollout", {**usual, "strategy": {"canary": {}}, **spec})


def clone_set(replicas=3, chips=1, version="v1alpha1", **spec):
    usual = replicated("Deployment", "w", replicas=replicas, template=pod_template(chips))["spec"]
    return custom(f"apps.kruise.io/{version}", "CloneSet", usual | spec)


class Example(NamedTuple):
    """A function that builds a workload, and the workload's size with one chip for each pod that has any."""

    build: object
    pods: int
    chips: int


EXAMPLES = {
    "LeaderWorkerSet": Example(leader_worker_set, 4, 4),
    "ModelServing": Example(model_serving, 10, 10),
    "RoleSet": Example(role_set, 7, 7),
    "StormService": Example(storm_service, 14, 14),
    "RayCluster": Example(ray_cluster, 8, 7),
    "RayJob": Example(ray_job, 9, 7),
    "RayService": Example(ray_service, 8, 7),
    "PyTorchJob": Example(pytorch_job, 3, 3),
    "MPIJob": Example(mpi_job, 3, 2),
    "JobSet": Example(job_set, 4, 4),
    "RoleBasedGroup": Example(role_based_group, 9, 7),
    "RoleBasedGroup v1alpha1": Example(old_role_based_group, 6, 10),
    "InferService": Example(infer_service, 5, 5),
    "InferServiceSet": Example(infer_service_set, 10, 10),
    "Rollout": Example(rollout, 3, 3),
    "CloneSet": Example(clone_set, 3, 3),
}


def reference(body):
    """Return an owner reference to an object whose UID is its name."""
    name = body["metadata"]["name"]
    return {
        "apiVersion": body["apiVersion"],
        "kind": body["kind"],
        "name": name,
        "uid": name,
        "controller": True,
    }


def owned(body, owner, name):
    """Return `body` as an object named `name` that `owner` has created."""
    return body | {"metadata": {"name": name, "ownerReferences": [reference(owner)]}}
