"""Simulates the controllers of vcjobs and acjobs, which run their pods, count retries and end jobs."""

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
        if not state.final_phase:
            self._on_pods_exited(job, state, [pod for pod in pods if not is_terminating(pod)])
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
        current = [pod for pod in pods if not is_terminating(pod)]
        if (status := self._status(job, state, current)) != state.status:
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
    def _on_pods_exited(self, job: Json, state: _JobState, pods: Sequence[Json]) -> None:
        """Restart or end the job if some of `pods`, its pods that are not terminating, have exited."""

    @abstractmethod
    def _status(self, job: Json, state: _JobState, pods: Sequence[Json]) -> Json: ...


class VcjobController(_JobController):
    """Simulates Volcano's job controller, which runs the pods of vcjobs.

    Every deletion of a pod counts as the event `PodEvicted`, even if the pod was not evicted. The job fails
    when its number of retries reaches `maxRetry`. When all pods have exited, the job is complete if enough
    of them have succeeded.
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
        is_outdated = annotations_of(pod)[_VCJOB_VERSION] != str(state.version)
        return is_outdated or (bool(state.final_phase) and not helpers.is_finished(pod))

    def _on_pod_deleted(self, job: Json, state: _JobState, pod: Json) -> None:
        self._raise_event(job, state, pod, "PodEvicted")

    def _on_pods_exited(self, job: Json, state: _JobState, pods: Sequence[Json]) -> None:
        for pod in _in_phase(pods, "Failed"):
            self._raise_event(job, state, pod, "PodFailed")
        pods = [pod for pod in pods if not self._should_delete(job, state, pod)]
        succeeded = _in_phase(pods, "Succeeded")
        for task in job["spec"]["tasks"]:
            done = [pod for pod in succeeded if labels_of(pod)["volcano.sh/task-spec"] == task["name"]]
            if done and len(done) == task.get("replicas"):
                self._raise_event(job, state, done[0], "TaskCompleted")
        exited = sum(map(helpers.is_finished, pods))
        if exited and not state.final_phase and exited == len(list(self._desired_pods(job, state))):
            needed = job["spec"].get("minSuccess") or self._min_available(job) or exited
            state.final_phase = "Completed" if len(succeeded) >= needed else "Failed"

    def _raise_event(self, job: Json, state: _JobState, pod: Json, event: str) -> None:
        """Take the action of the first policy that matches an event of `pod`."""
        if state.final_phase or self._should_delete(job, state, pod):
            return
        task = next(
            task for task in job["spec"]["tasks"] if task["name"] == labels_of(pod)["volcano.sh/task-spec"]
        )
        policies = [*task.get("policies", []), *job["spec"].get("policies", [])]
        actions = (
            policy["action"]
            for policy in policies
            if {event, "*"} & {policy.get("event"), *policy.get("events", [])}
        )
        action = next(actions, "")
        state.final_phase = _FINAL_PHASE_BY_ACTION.get(action, "")
        if action == "RestartJob":
            state.version += 1
            state.final_phase = "Failed" if state.version >= job["spec"].get("maxRetry", 0) else ""

    def _status(self, job: Json, state: _JobState, pods: Sequence[Json]) -> Json:
        counts = {phase.lower(): len(_in_phase(pods, phase)) for phase in ("Running", "Succeeded", "Failed")}
        has_started = sum(counts.values()) >= self._min_available(job)
        return {
            "state": {"phase": state.final_phase or ("Running" if has_started else "Pending")},
            **counts,
            "retryCount": state.version,
            "version": state.version,
        }


class AcjobController(_JobController):
    """Simulates the Ascend Operator, which runs the pods of acjobs.

    Deleting a pod counts as one retry, unless the pod was created before the job's latest retry. The job
    fails when its number of retries exceeds `backoffLimit`. A failed pod fails the job, unless the label
    `fault-retry-times` allows another retry. The job succeeds with its leader, or with all its pods.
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
        if not state.final_phase:
            return _phase(pod) == "Failed"  # it is retried, or the job would have failed
        policy = dig(job, "spec", "runPolicy", "cleanPodPolicy")
        return policy == "All" or (policy == "Running" and not helpers.is_finished(pod))

    def _on_pods_exited(self, job: Json, state: _JobState, pods: Sequence[Json]) -> None:
        labels = labels_of(state.original)
        may_retry = labels.get("fault-scheduling") in ("grace", "force") and state.version < int(
            labels.get("fault-retry-times", 0)
        )
        succeeded = [_role(pod) for pod in _in_phase(pods, "Succeeded")]
        has_leader_succeeded = bool({"master", "chief"}.intersection(succeeded))
        if _in_phase(pods, "Failed") and not may_retry:
            state.final_phase = "Failed"
        elif succeeded and (
            len(succeeded) == len(list(self._desired_pods(job, state)))
            or (has_leader_succeeded and job["spec"].get("successPolicy") != "AllWorkers")
        ):
            state.final_phase = "Succeeded"

    def _on_pod_deleted(self, job: Json, state: _JobState, pod: Json) -> None:
        if labels_of(pod)["version"] == str(state.version):
            state.version += 1
        limit = dig(state.original, "spec", "runPolicy", "backoffLimit")
        if limit is None:
            limit = int(labels_of(state.original).get("fault-retry-times", 0))
        state.final_phase = "Failed" if 0 < limit < state.version else ""

    def _status(self, job: Json, state: _JobState, pods: Sequence[Json]) -> Json:
        def counts(role: str) -> Json:
            phases = [_phase(pod) for pod in pods if _role(pod) == role.lower()]
            fields = {"active": "Running", "succeeded": "Succeeded", "failed": "Failed"}
            return {name: phases.count(phase) for name, phase in fields.items()}

        phase = state.final_phase or ("Running" if _in_phase(pods, "Running") else "Created")
        return {
            "conditions": [{"type": phase, "status": "True"}],
            "replicaStatuses": {role: counts(role) for role in job["spec"]["replicaSpecs"]},
        }


def _phase(pod: Json) -> str:
    return dig(pod, "status", "phase") or ""


def _in_phase(pods: Sequence[Json], phase: str) -> list[Json]:
    return [pod for pod in pods if _phase(pod) == phase]


def _role(pod: Json) -> str:
    return labels_of(pod)["training.kubeflow.org/replica-type"]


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
