"""Writes Kubernetes Events. Events only inform users, so fault handling continues if a write fails."""

import socket
from collections.abc import Iterable
from datetime import UTC, datetime

from reconciler.core import well_known
from reconciler.core.concurrency import for_each
from reconciler.core.findings import Finding, warning
from reconciler.core.resources import EVENTS
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, Unreachable
from reconciler.remediation.events import Event, InvolvedObject

_MAX_MESSAGE_LENGTH = 1000


async def publish(client: Client, events: Iterable[Event]) -> list[Finding]:
    """Write each event as a Kubernetes Event on every object that the event involves.

    Return a list with a warning for the first write that failed, or an empty list.
    """
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    async def write(pair: tuple[Event, InvolvedObject]) -> Finding | None:
        event, involved = pair
        body = {
            "metadata": {
                "namespace": involved.namespace or "default",
                "generateName": f"{involved.name[:50].rstrip('.-')}-",
            },
            "involvedObject": dict(
                zip(("apiVersion", "kind", "namespace", "name", "uid"), involved, strict=True)
            ),
            "type": "Warning" if event.is_warning else "Normal",
            "reason": event.reason,
            "message": event.message[:_MAX_MESSAGE_LENGTH],
            "source": {"component": "npu-reconciler", "host": socket.gethostname()},
            "reportingComponent": well_known.GROUP,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await client.create(EVENTS, body)
        except (ApiError, Unreachable) as failure:
            if failure.finding.rule != "rejected":  # a namespace that is being deleted rejects Events
                return warning("no-events", f"cannot write Events: {failure}")
        return None

    pairs = [(event, involved) for event in events for involved in event.involved_objects]
    failures = await for_each(pairs, write)
    return list(filter(None, failures))[:1]
