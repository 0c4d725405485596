"""Records every state of the nodes and of the default namespace's pods, however brief."""

import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.support.waiting import until

_KINDS = ("nodes", "pods")
_WATCH_SECONDS = 2


class Moment(NamedTuple):
    nodes: list
    pods: list


class Timeline:
    """A context manager. It watches the API from the start of the block."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._is_over = False

    def __enter__(self):
        listings = {kind: self._cluster.api.request("GET", self._path(kind)) for kind in _KINDS}
        self._start = {kind: listing["items"] for kind, listing in listings.items()}
        self._events = []
        self._threads = ThreadPoolExecutor()
        self._watches = [
            self._threads.submit(self._watch, kind, listing["metadata"]["resourceVersion"])
            for kind, listing in listings.items()
        ]
        return self

    def __exit__(self, *_):
        self._is_over = True
        self._threads.shutdown()

    def moments(self):
        """Return the state after each change until now, in the order of etcd's revisions."""
        self._catch_up()
        state = {kind: {_uid(item): item for item in items} for kind, items in self._start.items()}
        moments = [Moment(**self._start)]
        for kind, event in sorted(self._events, key=lambda entry: _revision(entry[1]["object"])):
            state[kind][_uid(event["object"])] = event["object"]
            if event["type"] == "DELETED":
                del state[kind][_uid(event["object"])]
            moments.append(Moment(**{kind: list(items.values()) for kind, items in state.items()}))
        return moments

    def _catch_up(self):
        """Change one object of each kind, and wait until the watches have shown that."""
        mark = {"metadata": {"annotations": {"example.com/mark": (text := secrets.token_hex(8))}}}
        for kind in _KINDS:
            newest = max(self._cluster.items(kind), key=lambda item: item["metadata"]["creationTimestamp"])
            self._cluster.patch(kind, newest["metadata"]["name"], mark)

        def has_caught_up():
            for watch in self._watches:
                assert not watch.done(), watch.exception()
            return {kind for kind, event in self._events if text in str(event)} == set(_KINDS)

        until(has_caught_up)

    def _watch(self, kind, version):
        while not self._is_over:
            query = f"watch=true&timeoutSeconds={_WATCH_SECONDS}&resourceVersion={version}"
            lines = self._cluster.api.request("GET", f"{self._path(kind)}?{query}", accept="*/*")
            for event in map(json.loads, lines.splitlines()):
                assert event["type"] != "ERROR", event
                self._events.append((kind, event))
                version = _revision(event["object"])

    def _path(self, kind):
        return self._cluster.api.path(kind, self._cluster.namespace)


def _uid(item):
    return item["metadata"]["uid"]


def _revision(item):
    return int(item["metadata"]["resourceVersion"])
