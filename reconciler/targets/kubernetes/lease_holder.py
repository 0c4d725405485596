"""Finds out which process holds a Lease, so that commands such as `status` can show that process."""

import time
from datetime import datetime

from reconciler.core import well_known
from reconciler.core.objects import Json, annotations_of
from reconciler.core.resources import LEASES
from reconciler.kube import lease
from reconciler.kube.client import Client
from reconciler.targets.target import Leader

_CLOCK_SKEW = 15


async def leader_of(client: Client, name: str) -> Leader | None:
    """Return the process that holds the Lease called `name`, or None if no process holds the Lease."""
    return leader_in(await client.get(LEASES, well_known.STATE_NAMESPACE, name))


def leader_in(record: Json | None) -> Leader | None:
    """Return the holder of a Lease object, or None if the Lease is missing, free or expired."""
    if not record or not lease.holder_of(record):
        return None
    # This compares two machines' clocks. That is good enough for display, but never for taking the Lease.
    renewed = datetime.fromisoformat(record["spec"]["renewTime"]).timestamp()
    if time.time() - renewed > record["spec"]["leaseDurationSeconds"] + _CLOCK_SKEW:
        return None
    published = annotations_of(record)
    return Leader(lease.holder_of(record), published.get(lease.NOTE, ""), published.get(lease.PROGRESS, ""))
