"""The controllers of vcjobs and AscendJobs. They make and replace pods, and count what each loss costs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from reconciler.core import resources
from reconciler.core.objects import Json, annotations_of, dig, is_terminating, labels_of
from reconciler.core.resources import POD_GROUPS, PODS, Resource
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.cluster_cache import View, surviving

_VCJOB_VERSION = "volcano.sh/job-version"
_ENDINGS = {"AbortJob": "Aborted", "TerminateJob": "Terminated", "CompleteJob": "Completed"}


@dataclass
class _Run:
    version: int = 0  # how often it has been restarted
    ended: str = ""
    first: Json = field(default_factory=dict)  # the job as it was made
    pods: dict[str, Json] = field(default_factory=dict)  # as last seen, by UID
    status: Json | None = None  # None until its PodGroup exists


class _JobController(ABC):
    resource: Resource

    def __init__(self, client: Client) -> None:
        self._client = client
        self._runs: dict[str, _Run] = {}

    async def reconcile(self, view: View) -> None:
        jobs = [job for job in self._jobs(view) if not is_terminating(job)]
        self._runs = {(uid := job["metadata"]["uid"]): self._runs.get(uid) or _Run(first=job) for job in jobs}
        pods = view.pods_by_owner() if jobs else {}
        for job in jobs:
            with surviving(f"{self.resource.kind} {job['metadata']['name']}"):
                await self._sync(job, self._runs[job["metadata"]["uid"]], pods[job["metadata"]["uid"]], view)

    async def _sync(self, job: Json, run: _Run, pods: Sequence[Json], view: View) -> None:
        present = {pod["metadata"]["uid"]: pod for pod in pods}
        for uid in run.pods.keys() - present.keys():
            if not run.ended:
                self._lost(job, run, run.pods[uid])
        run.pods = present
        if run.status is None and view.pod_groups.served:
            await self._create(POD_GROUPS, self._pod_group(job))
        for pod in pods:
            if not is_terminating(pod) and self._kills(job, run, pod):
                await self._client.delete(PODS, *helpers.identity(pod).values())
        names = {pod["metadata"]["name"] for pod in pods}
        for pod in self._pods(job, run) if not run.ended else ():
            if pod["metadata"]["name"] not in names:
                await self._create(PODS, pod)
        running = [pod for pod in pods if helpers.is_alive(pod) and dig(pod, "status", "phase") == "Running"]
        if (status := self._status(job, run, running)) != run.status:
            await self._client.merge(
                self.resource, {"metadata": helpers.identity(job), "status": status}, subresource="status"
            )
            run.status = status

    async def _create(self, resource: Resource, body: Json) -> None:
        try:
            await self._client.create(
                resource, {"apiVersion": resource.api_version, "kind": resource.kind, **body}
            )
        except ApiError as refusal:
            if refusal.status != 409:
                raise

    def _pod_group(self, job: Json) -> Json:
        """It takes the job's labels now, and never again."""
        metadata = _child(job, _group_name(job)) | {"labels": labels_of(job)}
        return {"metadata": metadata, "spec": {"minMember": self._min_available(job)}}

    def _pod(self, job: Json, name: str, template: Json, labels: Json, annotations: Json) -> Json:
        metadata = _child(job, name) | {
            "labels": {**labels_of(template), **labels},
            "annotations": {**annotations_of(template), **annotations, helpers.POD_GROUP: _group_name(job)},
        }
        return {
            "metadata": metadata,
            "spec": {"schedulerName": job["spec"].get("schedulerName") or "volcano", **template["spec"]},
        }

    @abstractmethod
    def _kills(self, job: Json, run: _Run, pod: Json) -> bool: ...

    @abstractmethod
    def _jobs(self, view: View) -> Sequence[Json]: ...

    @abstractmethod
    def _pods(self, job: Json, run: _Run) -> Iterator[Json]: ...

    @abstractmethod
    def _min_available(self, job: Json) -> int: ...

    @abstractmethod
    def _lost(self, job: Json, run: _Run, pod: Json) -> None: ...

    @abstractmethod
    def _status(self, job: Json, run: _Run, running: Sequence[Json]) -> Json: ...


class VcjobController(_JobController):
    """A deleted pod raises PodEvicted, whoever deleted it. The job fails when its retries reach maxRetry."""

    resource = resources.VCJOBS

    def _jobs(self, view: View) -> Sequence[Json]:
        return list(view.vcjobs.items.values())

    def _pods(self, job: Json, run: _Run) -> Iterator[Json]:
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
                    {_VCJOB_VERSION: str(run.version)},
                )

    def _min_available(self, job: Json) -> int:
        return int(job["spec"].get("minAvailable", 0))

    def _kills(self, job: Json, run: _Run, pod: Json) -> bool:
        return bool(run.ended) or annotations_of(pod)[_VCJOB_VERSION] != str(run.version)

    def _lost(self, job: Json, run: _Run, pod: Json) -> None:
        task = next(
            each for each in job["spec"]["tasks"] if each["name"] == labels_of(pod)["volcano.sh/task-spec"]
        )
        policies = [*task.get("policies", []), *job["spec"].get("policies", [])]
        answers = (
            each["action"]
            for each in policies
            if {"PodEvicted", "*"} & {each.get("event"), *each.get("events", [])}
        )
        action = "" if self._kills(job, run, pod) else next(answers, "")
        run.ended = _ENDINGS.get(action, "")
        if action == "RestartJob":
            run.version += 1
            run.ended = "Failed" if run.version >= job["spec"].get("maxRetry", 0) else ""

    def _status(self, job: Json, run: _Run, running: Sequence[Json]) -> Json:
        phase = run.ended or ("Running" if len(running) >= self._min_available(job) else "Pending")
        return {
            "state": {"phase": phase},
            "running": len(running),
            "retryCount": run.version,
            "version": run.version,
        }


class AcjobController(_JobController):
    """The Ascend Operator. Losing a pod of the current version costs one; the job fails past backoffLimit."""

    resource = resources.ACJOBS

    def _jobs(self, view: View) -> Sequence[Json]:
        return list(view.acjobs.items.values())

    def _pods(self, job: Json, run: _Run) -> Iterator[Json]:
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
                    labels | {"version": str(run.version)},
                    {},
                )

    def _min_available(self, job: Json) -> int:
        total = sum(spec.get("replicas", 1) for spec in job["spec"]["replicaSpecs"].values())
        return int(dig(job, "spec", "runPolicy", "schedulingPolicy", "minAvailable") or total)

    def _kills(self, job: Json, run: _Run, pod: Json) -> bool:
        return bool(run.ended) and dig(job, "spec", "runPolicy", "cleanPodPolicy") in ("Running", "All")

    def _lost(self, job: Json, run: _Run, pod: Json) -> None:
        run.version += labels_of(pod)["version"] == str(run.version)
        limit = dig(run.first, "spec", "runPolicy", "backoffLimit")
        limit = int(labels_of(run.first).get("fault-retry-times", 0)) if limit is None else limit
        run.ended = "Failed" if 0 < limit < run.version else ""

    def _status(self, job: Json, run: _Run, running: Sequence[Json]) -> Json:
        roles = [labels_of(pod)["training.kubeflow.org/replica-type"] for pod in running]
        return {
            "conditions": [{"type": run.ended or ("Running" if running else "Created"), "status": "True"}],
            "replicaStatuses": {
                role: {"active": roles.count(role.lower())} for role in job["spec"]["replicaSpecs"]
            },
        }


def _group_name(job: Json) -> str:
    return f"{job['metadata']['name']}-{job['metadata']['uid']}"


def _child(job: Json, name: str) -> Json:
    owner = {key: job[key] for key in ("apiVersion", "kind")} | {
        key: job["metadata"][key] for key in ("name", "uid")
    }
    return {
        "namespace": job["metadata"]["namespace"],
        "name": name,
        "ownerReferences": [owner | {"controller": True}],
    }
