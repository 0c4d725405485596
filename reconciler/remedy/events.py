"""News as Kubernetes Events. They are a courtesy: a failure to write one stops nothing."""

import socket
from collections.abc import Iterable
from datetime import UTC, datetime

from reconciler.faults.news import About, News
from reconciler.kube.client import Client
from reconciler.kube.concurrency import for_each
from reconciler.kube.errors import ApiError, Unreachable
from reconciler.kube.resources import EVENTS
from reconciler.spec import marks
from reconciler.spec.findings import Finding, warning

_LONGEST_MESSAGE = 1000


async def publish(client: Client, items: Iterable[News]) -> list[Finding]:
    """Gives the first failure, if there is one."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    async def write(event: tuple[News, About]) -> Finding | None:
        item, about = event
        body = {
            "metadata": {
                "namespace": about.namespace or "default",
                "generateName": f"{about.name[:50].rstrip('.-')}-",
            },
            "involvedObject": dict(
                zip(("apiVersion", "kind", "namespace", "name", "uid"), about, strict=True)
            ),
            "type": "Warning" if item.bad else "Normal",
            "reason": item.reason,
            "message": item.message[:_LONGEST_MESSAGE],
            "source": {"component": "npu-reconciler", "host": socket.gethostname()},
            "reportingComponent": marks.GROUP,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await client.create(EVENTS, body)
        except (ApiError, Unreachable) as failure:
            if failure.finding.rule != "rejected":  # as it is in a namespace that is being deleted
                return warning("no-events", f"cannot write Events: {failure}")
        return None

    failures = await for_each([(item, about) for item in items for about in item.about], write)
    return list(filter(None, failures))[:1]
