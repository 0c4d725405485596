"""The requests of planned work: creating a Job, deleting an outdated pod, and releasing a chip."""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import NamedTuple

from reconciler.core import well_known
from reconciler.core.objects import Json, Key
from reconciler.core.resources import JOBS, PODS
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.remediation.executor import node_patches
from reconciler.remediation.maintenance.planner import PlannedWork


class Request(NamedTuple):
    """A request that is safe to send again."""

    key: str
    action: str  # for the error message
    send: Callable[[], Awaitable[object]]


def requests(client: Client, work: PlannedWork) -> Iterator[Request]:
    """Yield the requests that carry out `work`."""
    for job in work.jobs:
        yield Request(str(Key.of(job)), f"create {Key.of(job)}", partial(_create_job, client, job))
    for pod in work.pods_to_delete:
        delete = partial(client.delete, PODS, pod.namespace, pod.name, pod.uid)
        yield Request(pod.uid, f"replace Pod {pod.namespace}/{pod.name}", delete)
    for node, chip in work.unlatch:
        unlatch = partial(node_patches.unlatch, client, node, chip)
        yield Request(f"{node} {chip}", f"release {node} {chip}", unlatch)


async def _create_job(client: Client, job: Json) -> None:
    try:
        await client.create(JOBS, job, manager=well_known.GROUP)
    except ApiError as refusal:
        if refusal.status != 409:  # each run has its own name, so an existing Job is this run
            raise
