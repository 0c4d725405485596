"""The `hold` command: takes a chip out of service.

The command records the hold in the ledger. A running daemon watches the ledger, and acts on the hold.
"""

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
from reconciler.remediation.lag_warnings import temporary_taint_warnings
from reconciler.remediation.observer import Observer
from reconciler.report.hold import HoldResult
from reconciler.state.ledger import Ledger


class ChipOnNode(NamedTuple):
    """A chip's full name, such as `Ascend910-3`, together with the node that contains the chip."""

    node: FleetNode
    chip: str

    @property
    def location(self) -> tuple[str, str]:
        return self.node.name, self.chip


async def hold_chip(client: Client, node: str, chip: str, reason: str) -> HoldResult:
    """Record a hold in the ledger, and isolate the chip."""
    target = await find_chip(client, node, chip)
    before, _ = await store.ledger_document().change(
        client, lambda ledger: holds.hold(ledger, *target.location, reason, time.time())
    )
    return await enforce_isolation(client, target, before, [])


async def enforce_isolation(
    client: Client, target: ChipOnNode, before: Ledger, lifted: list[str]
) -> HoldResult:
    """Isolate or release chips as the ledger requires, and return the new state of the chip `target`.

    No pod is moved. If a daemon is handling faults, the daemon taints and untaints the nodes, and this
    function only reads the state. `before` is the ledger before the `hold` or `release` command. `lifted`
    lists the causes of the isolations that a release ended.
    """
    daemon_running = True
    findings = []
    with suppress(LockHeld):
        async with Lease(client, lease.REMEDIATION).held() as writer:
            daemon_running = False
            document = store.ledger_document()
            cluster = await _observe(client)
            ledger = await document.read(client) or Ledger()
            decision = decide_isolation(cluster, ledger, time.time())
            async with Executor(writer, document) as executor:
                findings = await executor.carry_out(cluster, decision)
            findings += temporary_taint_warnings(decision.ledger.scheduler_lags)
            findings += await event_writer.publish(client, events_between(before, decision.ledger))
    # A deleted node is no longer listed once its last isolation has been released.
    fallback = replace(target.node, isolations=())
    node = next((node for node in await _read_fleet(client) if node.name == fallback.name), fallback)
    chip = next(chip for chip in (*node.chips, *fallback.chips) if chip.name == target.chip)
    return HoldResult(node, chip, lifted, daemon_running, findings)


async def find_chip(client: Client, node: str, chip: str) -> ChipOnNode:
    """Find a chip by its number or its name. Raise a usage error if the node or the chip does not exist."""
    nodes = {found.name: found for found in await _read_fleet(client)}
    if node not in nodes:
        raise Failure("usage", f"the cluster has no NPU node {node}; {suggestion(node, nodes)}")
    names = [known.name for known in nodes[node].chips]
    if name := next((name for name in names if chip in (name, str(chip_id(name)))), None):
        return ChipOnNode(nodes[node], name)
    advice = (
        f"use one of {', '.join(str(chip_id(name)) for name in names)}" if names else "the node has no chips"
    )
    raise Failure("usage", f"{node} has no chip {chip}; {advice}")


async def _read_fleet(client: Client) -> list[FleetNode]:
    cluster = await _observe(client)
    ledger = await store.ledger_document().read(client) or Ledger()
    return fleet(cluster, decide_isolation(cluster, ledger, time.time()))


async def _observe(client: Client) -> Cluster:
    observer = Observer(client)
    await observer.load()
    return observer.cluster()
