"""`hold`: takes a chip out of service by changing the ledger, which a running daemon watches."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from reconciler.ascend.chips import chip_id
from reconciler.cluster.snapshot import Cluster
from reconciler.core.errors import Failure
from reconciler.core.wording import suggestion
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.lease import Lease, LockHeld
from reconciler.remediation import holds
from reconciler.remediation.decision import decide_isolation
from reconciler.remediation.events import events_between
from reconciler.remediation.executor import event_writer
from reconciler.remediation.executor.executor import Executor
from reconciler.remediation.fleet import FleetNode, fleet
from reconciler.remediation.observer import Observer
from reconciler.report.hold import ChipOrder
from reconciler.state.ledger import Ledger


class ChipOnNode(NamedTuple):
    machine: FleetNode
    chip: str

    @property
    def place(self) -> tuple[str, str]:
        return self.machine.name, self.chip


async def hold_chip(client: Client, node: str, chip: str, reason: str) -> ChipOrder:
    target = await find_chip(client, node, chip)
    before, _ = await store.ledger_document().change(
        client, lambda ledger: holds.hold(ledger, *target.place, reason, time.time())
    )
    return await enforce_isolation(client, target, before, [])


async def enforce_isolation(
    client: Client, target: ChipOnNode, before: Ledger, lifted: list[str]
) -> ChipOrder:
    """With no loop to do it, closes and reopens nodes itself. It moves no pod."""
    looping, findings = True, []
    with suppress(LockHeld):
        async with Lease(client, lease.REMEDIATION).held() as writer:
            looping, slot = False, store.ledger_document()
            cluster, ledger = await _observe(client), await slot.read(client) or Ledger()
            decision = decide_isolation(cluster, ledger, time.time())
            findings = await Executor(writer, slot).carry_out(cluster, decision)
            findings += await event_writer.publish(client, events_between(before, decision.ledger))
    gone = replace(target.machine, isolations=())
    machine = next((each for each in await _machines(client) if each.name == gone.name), gone)
    chip = next(each for each in (*machine.chips, *gone.chips) if each.name == target.chip)
    return ChipOrder(machine, chip, lifted, looping, findings)


async def find_chip(client: Client, node: str, chip: str) -> ChipOnNode:
    machines = {machine.name: machine for machine in await _machines(client)}
    if node not in machines:
        raise Failure("usage", f"the cluster has no NPU node {node}; {suggestion(node, machines)}")
    names = [each.name for each in machines[node].chips]
    if name := next((name for name in names if chip in (name, str(chip_id(name)))), None):
        return ChipOnNode(machines[node], name)
    has = f"use one of {', '.join(str(chip_id(name)) for name in names)}" if names else "it has none"
    raise Failure("usage", f"{node} has no chip {chip}; {has}")


async def _machines(client: Client) -> list[FleetNode]:
    cluster, ledger = await _observe(client), await store.ledger_document().read(client) or Ledger()
    return fleet(cluster, decide_isolation(cluster, ledger, time.time()))


async def _observe(client: Client) -> Cluster:
    observer = Observer(client)
    await observer.load()
    return observer.cluster()
