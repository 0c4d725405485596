"""`hold` and `release`. Each changes the ledger, which a running loop watches."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from reconciler.ascend.chips import chip_id
from reconciler.faults import orders
from reconciler.faults.cluster import Cluster
from reconciler.faults.decision import decide_isolation
from reconciler.faults.fleet import Machine, fleet
from reconciler.faults.news import news
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.lease import Held, Lease
from reconciler.remedy import events, nodes
from reconciler.remedy.mover import Mover
from reconciler.remedy.observer import Observer
from reconciler.report.orders import ChipOrder
from reconciler.spec.findings import Failure, suggestion
from reconciler.spec.ledger import Ledger


class _Target(NamedTuple):
    machine: Machine
    chip: str

    @property
    def place(self) -> tuple[str, str]:
        return self.machine.name, self.chip


async def hold(client: Client, node: str, chip: str, reason: str) -> ChipOrder:
    target = await _find(client, node, chip)
    before, _ = await store.ledger_slot().change(
        client, lambda ledger: orders.hold(ledger, *target.place, reason, time.time())
    )
    return await _enforce(client, target, before, [])


async def release(client: Client, node: str, chip: str) -> ChipOrder:
    target = await _find(client, node, chip)
    latches, health = await nodes.unlatch(client, *target.place), target.machine.health
    unheard = health.state != "monitored" or bool(health.doubts)
    before, after = await store.ledger_slot().change(
        client, lambda ledger: orders.release(ledger, *target.place, time.time(), unheard=unheard)
    )
    lifted = [each.cause for each in before.isolated if each not in after.isolated]
    return await _enforce(client, target, before, [*lifted, *latches])


async def _enforce(client: Client, target: _Target, before: Ledger, lifted: list[str]) -> ChipOrder:
    """With no loop to do it, closes and reopens nodes itself. It moves no pod."""
    looping, findings = True, []
    with suppress(Held):
        async with Lease(client, lease.REMEDIATION).held() as writer:
            looping, slot = False, store.ledger_slot()
            cluster, ledger = await _observe(client), await slot.read(client) or Ledger()
            decision = decide_isolation(cluster, ledger, time.time())
            findings = await Mover(writer, slot).carry_out(cluster, decision)
            findings += await events.publish(client, news(before, decision.ledger))
    gone = replace(target.machine, isolations=())
    machine = next((each for each in await _machines(client) if each.name == gone.name), gone)
    chip = next(each for each in (*machine.chips, *gone.chips) if each.name == target.chip)
    return ChipOrder(machine, chip, lifted, looping, findings)


async def _find(client: Client, node: str, chip: str) -> _Target:
    machines = {machine.name: machine for machine in await _machines(client)}
    if node not in machines:
        raise Failure("usage", f"the cluster has no NPU node {node}; {suggestion(node, machines)}")
    names = [each.name for each in machines[node].chips]
    if name := next((name for name in names if chip in (name, str(chip_id(name)))), None):
        return _Target(machines[node], name)
    has = f"use one of {', '.join(str(chip_id(name)) for name in names)}" if names else "it has none"
    raise Failure("usage", f"{node} has no chip {chip}; {has}")


async def _machines(client: Client) -> list[Machine]:
    cluster, ledger = await _observe(client), await store.ledger_slot().read(client) or Ledger()
    return fleet(cluster, decide_isolation(cluster, ledger, time.time()))


async def _observe(client: Client) -> Cluster:
    observer = Observer(client)
    await observer.load()
    return observer.cluster()
