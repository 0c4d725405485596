"""What HAMi's simulated scheduler knows about each node's chips, and its handshakes with the plugins."""

import math
import time
from collections.abc import Collection, Sequence

from reconciler.core.objects import Json, annotations_of, dig
from reconciler.core.resources import NODES
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.sandbox.settings import Delays
from reconciler.sandbox.simulated.clock import Clock
from reconciler.sandbox.simulated.hami import annotations

_FIELD_MANAGER = "scheduler"  # the name of the real program's file


class ChipRegistry:
    """Reads the plugins' reports at intervals, so the scheduler learns of a fault with a delay."""

    def __init__(self, client: Client, clock: Clock, words: Collection[str], delays: Delays) -> None:
        self.chips: dict[tuple[str, str], list[Json]] = {}  # from the last valid report, by node and word
        self._client = client
        self._clock = clock
        self._words = words
        self._delays = delays
        self._asked_at: dict[tuple[str, str], float] = {}
        self._read_nodes: set[str] = set()  # in this interval
        self._read_again_at = 0.0

    async def update(self, nodes: Sequence[Json]) -> None:
        if self._clock.has_reached(self._read_again_at):
            self._read_nodes = set()
            self._read_again_at = time.monotonic() + self._delays.hami_registration
        for node in nodes:
            if node["metadata"]["name"] not in self._read_nodes:
                await self._read(node)

    async def _read(self, node: Json) -> None:
        """Read a node's new reports, and ask for the next ones. Nodes without the plugin are asked too."""
        name = node["metadata"]["name"]
        handshakes: dict[str, str | None] = {}
        for word in self._words:
            key = annotations.HANDSHAKE_PREFIX + word
            if "Requesting" not in annotations_of(node).get(key, ""):
                handshakes[key] = time.strftime("Requesting_%Y-%m-%d %H:%M:%S")
                self._asked_at[name, word] = time.monotonic()
                if chips := annotations.registered_chips(node, word):
                    self.chips[name, word] = chips
            elif (name, word) in self.chips and self._has_lost_plugin(node, word):
                del self.chips[name, word]
                handshakes[key] = None  # the next pass asks again, and trusts the old report again
        if handshakes:
            metadata = {key: node["metadata"][key] for key in ("name", "resourceVersion")}
            try:
                patch = {"metadata": metadata | {"annotations": handshakes}}
                await self._client.merge(NODES, patch, manager=_FIELD_MANAGER)
            except ApiError as error:
                if error.status == 409:  # the node may have a newer report, so it is read again
                    return
                raise
        self._read_nodes.add(name)

    def _has_lost_plugin(self, node: Json, word: str) -> bool:
        waited = time.monotonic() - self._asked_at.get((node["metadata"]["name"], word), math.inf)
        allocatable = dig(node, "status", "allocatable", f"huawei.com/{word}")
        return waited >= self._delays.hami_handshake and allocatable in (None, "0")
