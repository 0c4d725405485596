"""Ties a node's simulated Device Plugin or NodeD to the pod that would run the real program."""

from collections.abc import Callable, Sequence

from reconciler.core.objects import Json, annotations_of, dig, labels_of
from reconciler.core.resources import NODES
from reconciler.kube.client import Client
from reconciler.sandbox.simulated.hardware import NO_POD_ANNOTATION_PREFIX


class DaemonPods:
    """Follows the pods of one program on one node.

    The program needs no pod until the node gets one. From then on, it runs only while such a pod does.
    """

    def __init__(self, program: str, label: tuple[str, str] | None) -> None:
        self.is_running = True
        self._annotation = NO_POD_ANNOTATION_PREFIX + program
        self._label = label
        self._needs_pod = False
        self._process: tuple[str, int] | None = None  # the pod's UID, and its number of restarts

    def select(self, pods: Sequence[Json]) -> list[Json]:
        """Return those of a node's pods that run the program."""
        return [pod for pod in pods if self._label and self._label in labels_of(pod).items()]

    def follow(self, pods: Sequence[Json], restarts_of: Callable[[Json], int | None]) -> bool:
        """Update `is_running`, and return whether the program has started again.

        `restarts_of` returns how often a pod's containers have restarted, or None if they do not run.
        """
        own = self.select(pods)
        processes = [
            (pod["metadata"]["uid"], restarts) for pod in own if (restarts := restarts_of(pod)) is not None
        ]
        process = self._process if self._process in processes else next(iter(processes), None)
        has_restarted = self._needs_pod and process not in (None, self._process)
        self._needs_pod |= bool(processes) or any(dig(pod, "status", "containerStatuses") for pod in own)
        self._process = process
        self.is_running = bool(processes) or not self._needs_pod
        return has_restarted

    async def annotate(self, client: Client, node: Json) -> None:
        """Write to the Node whether the program lacks a pod, so that no command waits for its report."""
        value = None if self.is_running else "true"
        if annotations_of(node).get(self._annotation) != value:
            metadata = {"name": node["metadata"]["name"], "annotations": {self._annotation: value}}
            await client.merge(NODES, {"metadata": metadata})
