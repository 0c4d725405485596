"""`status` and `explain`: they gather what is, from the cluster alone."""

import time
from datetime import datetime

from reconciler.controller import controls
from reconciler.faults.decision import decide
from reconciler.faults.explanation import Explanation, explain
from reconciler.faults.fleet import fleet
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.resources import LEASES
from reconciler.remedy.observer import Observer
from reconciler.report.status import Leader, NameStatus, Status
from reconciler.spec import marks
from reconciler.spec.findings import Failure, suggestion
from reconciler.spec.ledger import Ledger
from reconciler.spec.objects import Json, annotations_of
from reconciler.sync.health import gather_health

_CLOCK_SKEW = 15


async def gather(client: Client, only: str | None = None) -> Status:
    observer = Observer(client)
    await observer.load()
    names, held = [], await controls.read(client)
    for name in await names_in(client, only):
        if inventory := await store.inventory_slot(name).read(client):
            leader = await leader_of(client, lease.sync_lease(name))
            health = await gather_health(
                client, name, ((each.api_version, each.key) for each in inventory.entries)
            )
            names.append(
                NameStatus(name, inventory, leader, health, held.suspension_of(name), held.pins.get(name))
            )
    ledger = await store.ledger_slot().read(client) or Ledger()
    cluster, now = observer.cluster(), time.time()
    decision = decide(cluster, ledger, now)
    remediation = await leader_of(client, lease.REMEDIATION)
    return Status(now, names, remediation, fleet(cluster, decision), decision.ledger, decision.findings)


async def gather_explanation(client: Client, target: str, namespace: str | None) -> Explanation:
    observer = Observer(client)
    await observer.load()
    cluster, ledger = observer.cluster(), await store.ledger_slot().read(client) or Ledger()
    return explain(cluster, decide(cluster, ledger, time.time()), target, namespace)


async def names_in(client: Client, only: str | None) -> list[str]:
    names = sorted(await store.inventory_names(client))
    if only is not None and only not in names:
        raise Failure("name", f"nothing is synced under the name {only}; {suggestion(only, names)}")
    return [only] if only else names


async def leader_of(client: Client, name: str) -> Leader | None:
    return leader_in(await client.get(LEASES, marks.STATE_NAMESPACE, name))


def leader_in(record: Json | None) -> Leader | None:
    if not record or not lease.holder_of(record):
        return None
    # Our clock is good enough for showing a holder, though never for replacing one.
    renewed = datetime.fromisoformat(record["spec"]["renewTime"]).timestamp()
    if time.time() - renewed > record["spec"]["leaseDurationSeconds"] + _CLOCK_SKEW:
        return None
    return Leader(lease.holder_of(record), annotations_of(record).get(lease.NOTE, ""))
