"""`status` and `explain`: they gather what is, from the cluster alone."""

import time

from reconciler.core.errors import Failure
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.remediation.decision import decide
from reconciler.remediation.explanation import Explanation, explain
from reconciler.remediation.fleet import fleet
from reconciler.remediation.observer import Observer
from reconciler.report.status import NameStatus, Status
from reconciler.state.ledger import Ledger
from reconciler.targets.kubernetes.health_reader import gather_health
from reconciler.targets.selection import Targets, leader_of
from reconciler.targets.slurm import lock
from reconciler.targets.slurm.diff import live_items
from reconciler.targets.slurm.queries import read_controller, read_factors
from reconciler.targets.slurm.status_report import SlurmStatus


async def gather(targets: Targets, only: str | None = None) -> Status:
    slurm, findings = None, []
    try:
        slurm = await _slurm(targets) if targets.shell else None
    except Failure as failure:  # the rest is still worth showing
        findings.append(failure.finding)
        targets = Targets(targets.client) if targets.client else targets
    client, names, held, now = targets.client, [], await targets.controls(), time.time()
    for name in await targets.names(only):
        if inventory := await targets.inventory(name):
            objects = ((each.api_version, each.key) for each in inventory.entries)
            health = await gather_health(client, name, objects) if client else []
            leader = await targets.leader(name)
            names.append(
                NameStatus(name, inventory, leader, health, held.suspension_of(name), held.pins.get(name))
            )
    if client is None:
        ledger = Ledger(suspended=(await targets.slurm_controls()).faults)
        return Status(
            now, names, await targets.holder(lock.DRAINS), [], ledger, findings, slurm, has_kubernetes=False
        )
    observer = Observer(client)
    await observer.load()
    cluster, ledger = observer.cluster(), await store.ledger_slot().read(client) or Ledger()
    decision = decide(cluster, ledger, now := time.time())
    remediation = await leader_of(client, lease.REMEDIATION)
    return Status(
        now,
        names,
        remediation,
        fleet(cluster, decision),
        decision.ledger,
        [*findings, *decision.findings],
        slurm,
    )


async def _slurm(targets: Targets) -> SlurmStatus:
    controller, stored = await read_controller(targets.slurm), await targets.slurm_inventory()
    return SlurmStatus(
        controller, await read_factors(targets.slurm), live_items.awaiting_restart(controller, stored), stored
    )


async def gather_explanation(client: Client, target: str, namespace: str | None) -> Explanation:
    observer = Observer(client)
    await observer.load()
    cluster, ledger = observer.cluster(), await store.ledger_slot().read(client) or Ledger()
    return explain(cluster, decide(cluster, ledger, time.time()), target, namespace)
