"""News as Kubernetes Events. They are a courtesy: a failure to write one stops nothing."""

import socket
from collections.abc import Iterable
from datetime import UTC, datetime

from reconciler.core import well_known
from reconciler.core.concurrency import for_each
from reconciler.core.findings import Finding, warning
from reconciler.core.resources import EVENTS
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, Unreachable
from reconciler.remediation.events import About, Event

_LONGEST_MESSAGE = 1000


async def publish(client: Client, items: Iterable[Event]) -> list[Finding]:
    """Gives the first failure, if there is one."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    async def write(event: tuple[Event, About]) -> Finding | None:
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
            "reportingComponent": well_known.GROUP,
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
