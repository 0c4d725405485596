"""The cluster as the stand-ins see it, through one set of watches."""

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

_REPORT_LABELS = {"mx-consumer-cim", "mx-consumer-volcano", "mc-consumer-publicfault"}

log = logging.getLogger(__name__)


class View:
    def __init__(self, client: Client) -> None:
        self.nodes = Informer(client, resources.NODES, dict)
        self.pods = Informer(client, resources.PODS, dict)
        self.config_maps = Informer(client, resources.CONFIG_MAPS, _report)
        self.vcjobs = Informer(client, resources.VCJOBS, dict, optional=True)
        self.acjobs = Informer(client, resources.ACJOBS, dict, optional=True)
        self.pod_groups = Informer(client, resources.POD_GROUPS, dict, optional=True)
        self.queues = Informer(client, resources.QUEUES, dict, optional=True)
        self._all: list[Informer[Any]] = [
            self.nodes,
            self.pods,
            self.config_maps,
            self.vcjobs,
            self.acjobs,
            self.pod_groups,
            self.queues,
        ]

    @property
    def current(self) -> bool:
        return all(informer.current for informer in self._all)

    async def watch(self, changed: Callable[[], None]) -> None:
        await gather_or_cancel(*(informer.run(changed) for informer in self._all))

    def machines(self) -> list[tuple[Json, Hardware]]:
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

    def data(self, namespace: str, name: str) -> dict[str, str]:
        return dig(self.config_maps.items.get((namespace, name)), "data") or {}


def owner_uid(pod: Json) -> str:
    owners = (each["uid"] for each in pod["metadata"].get("ownerReferences") or [] if each.get("controller"))
    return str(next(owners, pod["metadata"]["uid"]))


@contextmanager
def surviving(what: str) -> Iterator[None]:
    """Most often an object has just gone, and the next round sees that. Or a job or report is malformed."""
    try:
        yield
    except (Failure, LookupError, TypeError, ValueError, AttributeError) as failure:
        log.warning("%s: %r", what, failure)


def _report(body: Json) -> Json | None:
    return body if _REPORT_LABELS & labels_of(body).keys() else None
