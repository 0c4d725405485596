"""The informers that all simulated components share."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from reconciler.core import resources
from reconciler.core.concurrency import gather_or_cancel
from reconciler.core.errors import Failure
from reconciler.core.objects import Json, dig, labels_of
from reconciler.kube.client import Client
from reconciler.kube.informer import Informer
from reconciler.sandbox.simulated.hardware import Hardware

VOLCANO_CONFIG = "volcano-system", "volcano-scheduler-configmap"

_REPORT_LABELS = {"mx-consumer-cim", "mx-consumer-volcano", "mc-consumer-publicfault"}

log = logging.getLogger(__name__)


class ClusterCache:
    """A cache of the cluster's nodes, pods, jobs and health reports, shared by the simulated components."""

    def __init__(self, client: Client) -> None:
        self.nodes = Informer(client, resources.NODES, dict)
        self.pods = Informer(client, resources.PODS, dict)
        self.config_maps = Informer(client, resources.CONFIG_MAPS, _keep_if_read)
        self.vcjobs = Informer(client, resources.VCJOBS, dict, optional=True)
        self.acjobs = Informer(client, resources.ACJOBS, dict, optional=True)
        self.pod_groups = Informer(client, resources.POD_GROUPS, dict, optional=True)
        self.queues = Informer(client, resources.QUEUES, dict, optional=True)
        self._informers: list[Informer[Any]] = [
            self.nodes,
            self.pods,
            self.config_maps,
            self.vcjobs,
            self.acjobs,
            self.pod_groups,
            self.queues,
        ]

    @property
    def is_current(self) -> bool:
        """Whether every informer is up to date."""
        return all(informer.current for informer in self._informers)

    async def watch(self, changed: Callable[[], None]) -> None:
        await gather_or_cancel(*(informer.run(changed) for informer in self._informers))

    def machines(self) -> list[tuple[Json, Hardware]]:
        """Return each simulated Node object, together with the node's simulated hardware."""
        return [(node, hardware) for node in self.nodes.items.values() if (hardware := Hardware.of(node))]

    def pods_by_node(self) -> dict[str, list[Json]]:
        pods = defaultdict(list)
        for pod in self.pods.items.values():
            pods[dig(pod, "spec", "nodeName") or ""].append(pod)
        return pods

    def pods_by_owner(self) -> dict[str, list[Json]]:
        pods = defaultdict(list)
        for pod in self.pods.items.values():
            pods[owner_uid(pod)].append(pod)
        return pods

    def config_map_data(self, namespace: str, name: str) -> dict[str, str]:
        """Return the `data` of a health report or of Volcano's configuration, or {} if it does not exist."""
        return dig(self.config_maps.items.get((namespace, name)), "data") or {}


def owner_uid(pod: Json) -> str:
    """Return the UID of the pod's controller, or the pod's own UID if it has no controller."""
    owners = (
        owner["uid"] for owner in pod["metadata"].get("ownerReferences") or [] if owner.get("controller")
    )
    return str(next(owners, pod["metadata"]["uid"]))


@contextmanager
def log_and_continue(subject: str) -> Iterator[None]:
    """Log an error that occurs in the `with` block, and continue without raising the error.

    The log line starts with `subject`. The usual causes of an error are an object that has just been deleted,
    or a malformed job or health report. The simulator must keep running in both cases.
    """
    try:
        yield
    except (Failure, LookupError, TypeError, ValueError, AttributeError) as failure:
        log.warning("%s: %r", subject, failure)


def _keep_if_read(body: Json) -> Json | None:
    is_config = (body["metadata"]["namespace"], body["metadata"]["name"]) == VOLCANO_CONFIG
    is_for_clusterd = body["metadata"]["namespace"] == "cluster-system"
    return body if is_config or is_for_clusterd or _REPORT_LABELS & labels_of(body).keys() else None
