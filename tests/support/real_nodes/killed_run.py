"""The real command, which sends itself SIGKILL just before or just after certain writes to the cluster.

The first argument is a journal, which counts the writes across restarts. The second is a JSON list of the
points at which to die, such as "before eviction 2". The other arguments go to the command.
"""

import json
import os
import signal
import sys
from pathlib import Path

from reconciler.cli.main import main
from reconciler.kube.client import Client

_JOURNAL, _POINTS = Path(sys.argv.pop(1)), json.loads(sys.argv.pop(1))
_send = Client._request


def _kind_of_write(method, path, query, body):
    if method == "GET" or (query or {}).get("dryRun"):
        return None
    if path.endswith("/eviction"):
        return "eviction"
    if path.endswith("/jobs"):
        return body["metadata"]["labels"]["npu-reconciler.dev/step"]
    if path.endswith("/configmaps/ledger"):
        return "ledger"
    if "/pods/" in path and "ownerReferences" in str(body):
        return "detachment"
    if "/nodes/" in path and "taints" in str(body):
        return "taint"
    return None


def _count(kind):
    return _JOURNAL.read_text().splitlines().count(kind)


def _record(line):
    with _JOURNAL.open("a") as journal:
        print(line, file=journal)


def _reach(point):
    if point in _POINTS:
        _record(point)
        os.kill(os.getpid(), signal.SIGKILL)


async def _request(client, method, path, query=None, body=None, *arguments, **options):
    kind = _kind_of_write(method, path, query, body)
    if kind is None:
        return await _send(client, method, path, query, body, *arguments, **options)
    write = f"{kind} {_count(kind) + 1}"
    _reach(f"before {write}")
    _record(kind)
    try:
        return await _send(client, method, path, query, body, *arguments, **options)
    finally:
        _reach(f"after {write}")


Client._request = _request
main()
