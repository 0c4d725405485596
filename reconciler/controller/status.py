"""`status`: gathers what is, from the cluster alone."""

import time
from datetime import datetime

from reconciler.faults.fleet import fleet
from reconciler.faults.moves import decide
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.resources import LEASES
from reconciler.remedy.observer import Observer
from reconciler.report.status import Leader, NameStatus, Status
from reconciler.spec import marks
from reconciler.spec.findings import Failure, suggestion
from reconciler.spec.state import Ledger

_CLOCK_SKEW = 15


async def gather(client: Client, only: str | None = None) -> Status:
    observer = Observer(client)
    await observer.load()
    if only is not None and only not in observer.names:
        raise Failure("name", f"nothing is synced under the name {only}; {suggestion(only, observer.names)}")
    names = []
    for name in [only] if only else sorted(observer.names):
        if inventory := await store.inventory_slot(name).read(client):
            names.append(NameStatus(name, inventory, await _leader(client, lease.sync_lease(name))))
    ledger = await store.ledger_slot().read(client) or Ledger()
    cluster, now = observer.cluster(), time.time()
    decision = decide(cluster, ledger, now)
    remediation = await _leader(client, lease.REMEDIATION)
    return Status(now, names, remediation, fleet(cluster, now), decision.ledger.moves, decision.findings)


async def _leader(client: Client, name: str) -> Leader | None:
    record = await client.get(LEASES, marks.STATE_NAMESPACE, name)
    if not record or not lease.holder_of(record):
        return None
    # Our clock is good enough for showing a holder, though never for replacing one.
    renewed = datetime.fromisoformat(record["spec"]["renewTime"]).timestamp()
    if time.time() - renewed > record["spec"]["leaseDurationSeconds"] + _CLOCK_SKEW:
        return None
    return Leader(lease.holder_of(record), lease.note_of(record))
