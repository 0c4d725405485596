"""Simulates the controllers of vcjobs and acjobs, which create and replace pods and count retries."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from reconciler.core import resources
from reconciler.core.objects import Json, annotations_of, dig, is_terminating, labels_of
from reconciler.core.resources import POD_GROUPS, PODS, Resource
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.cluster_cache import ClusterCache, log_and_continue

_VCJOB_VERSION = "volcano.sh/job-version"
_FINAL_PHASE_BY_ACTION = {"AbortJob": "Aborted", "TerminateJob": "Terminated", "CompleteJob": "Completed"}


@dataclass
class _JobState:
    """The state that a simulated job controller keeps for one vcjob or acjob."""

    version: int = 0  # how many times the job has been restarted
    final_phase: str = ""
    original: Json = field(default_factory=dict)  # the job as it was first seen
    pods: dict[str, Json] = field(default_factory=dict)  # as last seen, by UID
    status: Json | None = None  # None until its PodGroup exists


class _JobController(ABC):
    """The logic that the vcjob and acjob controllers share."""

    resource: Resource

    def __init__(self, client: Client) -> None:
        self._client = client
        self._states: dict[str, _JobState] = {}

    async def reconcile(self, cache: ClusterCache) -> None:
        jobs = [job for job in self._jobs(cache) if not is_terminating(job)]
        by_uid = {job["metadata"]["uid"]: job for job in jobs}
        self._states = {uid: self._states.get(uid) or _JobState(original=job) for uid, job in by_uid.items()}
        pods = cache.pods_by_owner() if jobs else {}
        for uid, job in by_uid.items():
            with log_and_continue(f"{self.resource.kind} {job['metadata']['name']}"):
                await self._sync(job, self._states[uid], pods[uid], cache)

    async def _sync(self, job: Json, state: _JobState, pods: Sequence[Json], cache: ClusterCache) -> None:
        present = {pod["metadata"]["uid"]: pod for pod in pods}
        for uid in state.pods.keys() - present.keys():
            if not state.final_phase:
                self._on_pod_deleted(job, state, state.pods[uid])
        state.pods = present
        if state.status is None and cache.pod_groups.served:
            await self._create(POD_GROUPS, self._pod_group(job))
        for pod in pods:
            if not is_terminating(pod) and self._should_delete(job, state, pod):
                await self._client.delete(PODS, *helpers.object_reference(pod).values())
        names = {pod["metadata"]["name"] for pod in pods}
        desired = () if state.final_phase else self._desired_pods(job, state)
        for pod in desired:
            if pod["metadata"]["name"] not in names:
                await self._create(PODS, pod)
        running = [pod for pod in pods if helpers.is_alive(pod) and dig(pod, "status", "phase") == "Running"]
        if (status := self._status(job, state, running)) != state.status:
            await self._client.merge(
                self.resource,
                {"metadata": helpers.object_reference(job), "status": status},
                subresource="status",
            )
            state.status = status

    async def _create(self, resource: Resource, body: Json) -> None:
        try:
            await self._client.create(
                resource, {"apiVersion": resource.api_version, "kind": resource.kind, **body}
            )
        except ApiError as error:
            if error.status != 409:
                raise

    def _pod_group(self, job: Json) -> Json:
        """Return the PodGroup to create for a job.

        The PodGroup gets the job's current labels. Later changes to the job are not copied to the PodGroup.
        """
        metadata = _child_metadata(job, _group_name(job)) | {"labels": labels_of(job)}
        return {"metadata": metadata, "spec": {"minMember": self._min_available(job)}}

    def _pod(self, job: Json, name: str, template: Json, labels: Json, annotations: Json) -> Json:
        metadata = _child_metadata(job, name) | {
            "labels": {**labels_of(template), **labels},
            "annotations": {**annotations_of(template), **annotations, helpers.POD_GROUP: _group_name(job)},
        }
        return {
            "metadata": metadata,
            "spec": {"schedulerName": job["spec"].get("schedulerName") or "volcano", **template["spec"]},
        }

    @abstractmethod
    def _should_delete(self, job: Json, state: _JobState, pod: Json) -> bool: ...

    @abstractmethod
    def _jobs(self, cache: ClusterCache) -> Sequence[Json]: ...

    @abstractmethod
    def _desired_pods(self, job: Json, state: _JobState) -> Iterator[Json]: ...

    @abstractmethod
    def _min_available(self, job: Json) -> int: ...

    @abstractmethod
    def _on_pod_deleted(self, job: Json, state: _JobState, pod: Json) -> None: ...

    @abstractmethod
    def _status(self, job: Json, state: _JobState, running: Sequence[Json]) -> Json: ...


class VcjobController(_JobController):
    """Simulates Volcano's job controller, which runs the pods of vcjobs.

    Every deletion of a pod counts as the event `PodEvicted`, even if the pod was not evicted. The job fails
    when its number of retries reaches `maxRetry`.
    """

    resource = resources.VCJOBS

    def _jobs(self, cache: ClusterCache) -> Sequence[Json]:
        return list(cache.vcjobs.items.values())

    def _desired_pods(self, job: Json, state: _JobState) -> Iterator[Json]:
        name = job["metadata"]["name"]
        for task in job["spec"]["tasks"]:
            for index in range(task.get("replicas", 0)):
                labels = {
                    "volcano.sh/job-name": name,
                    "volcano.sh/task-spec": task["name"],
                    "volcano.sh/task-index": str(index),
                }
                yield self._pod(
                    job,
                    f"{name}-{task['name']}-{index}",
                    task["template"],
                    labels,
                    {_VCJOB_VERSION: str(state.version)},
                )

    def _min_available(self, job: Json) -> int:
        return int(job["spec"].get("minAvailable", 0))

    def _should_delete(self, job: Json, state: _JobState, pod: Json) -> bool:
        return bool(state.final_phase) or annotations_of(pod)[_VCJOB_VERSION] != str(state.version)

    def _on_pod_deleted(self, job: Json, state: _JobState, pod: Json) -> None:
        task = next(
            task for task in job["spec"]["tasks"] if task["name"] == labels_of(pod)["volcano.sh/task-spec"]
        )
        policies = [*task.get("policies", []), *job["spec"].get("policies", [])]
        actions = (
            policy["action"]
            for policy in policies
            if {"PodEvicted", "*"} & {policy.get("event"), *policy.get("events", [])}
        )
        action = "" if self._should_delete(job, state, pod) else next(actions, "")
        state.final_phase = _FINAL_PHASE_BY_ACTION.get(action, "")
        if action == "RestartJob":
            state.version += 1
            state.final_phase = "Failed" if state.version >= job["spec"].get("maxRetry", 0) else ""

    def _status(self, job: Json, state: _JobState, running: Sequence[Json]) -> Json:
        phase = state.final_phase or ("Running" if len(running) >= self._min_available(job) else "Pending")
        return {
            "state": {"phase": phase},
            "running": len(running),
            "retryCount": state.version,
            "version": state.version,
        }


class AcjobController(_JobController):
    """Simulates the Ascend Operator, which runs the pods of acjobs.

    Deleting a pod counts as one retry, unless the pod was created before the job's latest retry. The job
    fails when its number of retries exceeds `backoffLimit`.
    """

    resource = resources.ACJOBS

    def _jobs(self, cache: ClusterCache) -> Sequence[Json]:
        return list(cache.acjobs.items.values())

    def _desired_pods(self, job: Json, state: _JobState) -> Iterator[Json]:
        name = job["metadata"]["name"]
        for role, spec in job["spec"]["replicaSpecs"].items():
            for index in range(spec.get("replicas", 1)):
                labels = {"job-name": name, "replica-type": role.lower(), "replica-index": str(index)}
                labels = {f"training.kubeflow.org/{key}": value for key, value in labels.items()}
                template = spec["template"] | {"spec": {"restartPolicy": "Never", **spec["template"]["spec"]}}
                yield self._pod(
                    job,
                    f"{name}-{role.lower()}-{index}",
                    template,
                    labels | {"version": str(state.version)},
                    {},
                )

    def _min_available(self, job: Json) -> int:
        total = sum(spec.get("replicas", 1) for spec in job["spec"]["replicaSpecs"].values())
        return int(dig(job, "spec", "runPolicy", "schedulingPolicy", "minAvailable") or total)

    def _should_delete(self, job: Json, state: _JobState, pod: Json) -> bool:
        return bool(state.final_phase) and dig(job, "spec", "runPolicy", "cleanPodPolicy") in (
            "Running",
            "All",
        )

    def _on_pod_deleted(self, job: Json, state: _JobState, pod: Json) -> None:
        if labels_of(pod)["version"] == str(state.version):
            state.version += 1
        limit = dig(state.original, "spec", "runPolicy", "backoffLimit")
        if limit is None:
            limit = int(labels_of(state.original).get("fault-retry-times", 0))
        state.final_phase = "Failed" if 0 < limit < state.version else ""

    def _status(self, job: Json, state: _JobState, running: Sequence[Json]) -> Json:
        roles = [labels_of(pod)["training.kubeflow.org/replica-type"] for pod in running]
        phase = state.final_phase or ("Running" if running else "Created")
        return {
            "conditions": [{"type": phase, "status": "True"}],
            "replicaStatuses": {
                role: {"active": roles.count(role.lower())} for role in job["spec"]["replicaSpecs"]
            },
        }


def _group_name(job: Json) -> str:
    return f"{job['metadata']['name']}-{job['metadata']['uid']}"


def _child_metadata(job: Json, name: str) -> Json:
    owner = {key: job[key] for key in ("apiVersion", "kind")} | {
        key: job["metadata"][key] for key in ("name", "uid")
    }
    return {
        "namespace": job["metadata"]["namespace"],
        "name": name,
        "ownerReferences": [owner | {"controller": True}],
    }
