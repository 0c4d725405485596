"""The `hold` command: takes a chip out of service.

The command records the hold in the ledger. A running daemon watches the ledger, and acts on the hold. A node
that only another scheduler has gets its hold on that scheduler's target.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from reconciler.ascend.chips import chip_id
from reconciler.cluster.snapshot import Cluster
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding
from reconciler.core.wording import suggestion
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.lease import Lease, LockHeld
from reconciler.remediation import holds
from reconciler.remediation.chip_renumbering import follow_renumbered_chips, with_chip_uuids
from reconciler.remediation.decision import Decision, decide_isolation
from reconciler.remediation.events import events_between
from reconciler.remediation.executor import event_writer
from reconciler.remediation.executor.executor import Executor
from reconciler.remediation.fleet import Chip, FleetNode, fleet
from reconciler.remediation.lag_warnings import temporary_taint_warnings
from reconciler.remediation.observer import Observer
from reconciler.report.chip_result import ChipResult
from reconciler.report.hold import HoldResult
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import NodeProgress
from reconciler.targets.connected_targets import ConnectedTargets, reporting_outage
from reconciler.targets.other_scheduler import OtherScheduler
from reconciler.targets.target import Connection

_NOT_DRAINED = (
    "the chip is held, but its node may still take jobs on {target}: {cause}; "
    "run this command again when that is fixed"
)


class ChipOnNode(NamedTuple):
    """A chip's full name, such as `Ascend910-3`, together with the node that contains the chip."""

    node: FleetNode
    chip: str

    @property
    def location(self) -> tuple[str, str]:
        return self.node.name, self.chip


class FleetState(NamedTuple):
    """The cluster and the ledger, as a command has read them."""

    cluster: Cluster
    decision: Decision
    nodes: Mapping[str, FleetNode]

    def progress_of(self, node: str) -> list[NodeProgress]:
        """Return the planned work that keeps a node tainted."""
        records = self.decision.ledger.nodes_in_progress
        return [progress for progress in records if progress.node == node and progress.keeps_taint]


class Enforcement(NamedTuple):
    """Who has tainted and untainted the nodes after a change of the ledger, and what went wrong."""

    daemon_running: bool
    findings: Sequence[Finding] = ()


async def hold(targets: ConnectedTargets, node: str, chip: str, reason: str) -> ChipResult:
    """Take a chip out of service on every target that has its node.

    Kubernetes stores the hold if it has the node. It comes first, so that no other target can delay it.
    """
    started_at = time.time()
    result = ChipResult(node, chip, is_release=False)
    client = await client_with_node(targets, node)
    if client:
        result.on_kubernetes = await hold_chip(client, node, chip, reason)
    for connection, scheduler in other_schedulers(targets):
        if not client:
            result.stored_hold = await scheduler.hold(node, chip, reason)
            result.chip = result.stored_hold.chip
        async with reporting_outage(connection, _NOT_DRAINED, result.notes):
            if client and await scheduler.needs_own_hold(node):
                await scheduler.hold(node, chip, reason)
            result.drains += filter(None, [await scheduler.update_node(node, started_at)])
    return result


def other_schedulers(targets: ConnectedTargets) -> list[tuple[Connection[Any], OtherScheduler]]:
    """Return the connections to the schedulers other than Kubernetes."""
    pairs = ((connection, connection.other_scheduler()) for connection in targets.connections)
    return [(connection, scheduler) for connection, scheduler in pairs if scheduler]


async def client_with_node(targets: ConnectedTargets, node: str) -> Client | None:
    """Return the Kubernetes client, unless the node can only be another scheduler's."""
    client = targets.client
    if client and other_schedulers(targets) and node not in (await read_fleet(client)).nodes:
        return None
    return client


async def hold_chip(client: Client, node: str, chip: str, reason: str) -> HoldResult:
    """Record a hold in the ledger, and isolate the chip."""
    state = await read_fleet(client)
    target = find_chip(state, node, chip)

    def add_hold(ledger: Ledger) -> Ledger:
        ledger = follow_renumbered_chips(state.cluster, ledger)
        return with_chip_uuids(state.cluster, holds.hold(ledger, *target.location, reason, time.time()))

    before, _ = await store.ledger_document().change(client, add_hold)
    return await read_result(client, target, [], await enforce_isolation(client, before))


async def enforce_isolation(client: Client, before: Ledger) -> Enforcement:
    """Isolate or release chips as the ledger requires. No pod is moved.

    If a daemon is handling faults, the daemon taints and untaints the nodes, and this function does nothing.
    `before` is the ledger before the `hold` or `release` command.
    """
    with suppress(LockHeld):
        async with Lease(client, lease.REMEDIATION).held() as writer:
            document = store.ledger_document()
            cluster = await _observe(client)
            ledger = await document.read(client) or Ledger()
            decision = decide_isolation(cluster, ledger, time.time())
            async with Executor(writer, document) as executor:
                findings = await executor.carry_out(cluster, decision)
            findings += temporary_taint_warnings(decision.ledger.scheduler_lags)
            findings += await event_writer.publish(client, events_between(before, decision.ledger))
            return Enforcement(daemon_running=False, findings=findings)
    return Enforcement(daemon_running=True)


async def read_result(
    client: Client, target: ChipOnNode, lifted: list[str], enforcement: Enforcement
) -> HoldResult:
    """Return the new state of a chip. `lifted` lists the causes of the isolations that a release ended."""
    state = await read_fleet(client)
    # A deleted node is no longer listed once its last isolation has been released.
    fallback = replace(target.node, isolations=())
    node = state.nodes.get(fallback.name, fallback)
    chip = next(chip for chip in (*node.chips, *fallback.chips) if chip.name == target.chip)
    progress = state.progress_of(node.name)
    return HoldResult(node, chip, lifted, enforcement.daemon_running, enforcement.findings, progress)


def find_chip(state: FleetState, node: str, chip: str) -> ChipOnNode:
    """Find a chip by its number, name or UUID. Raise a usage error if the node or chip does not exist."""
    if node not in state.nodes:
        raise Failure("usage", f"the cluster has no NPU node {node}; {suggestion(node, state.nodes)}")
    found = _with_missing_chips(state, state.nodes[node])
    names = [known.name for known in found.chips]
    for known in found.chips:
        if chip and chip in (known.name, str(chip_id(known.name)), known.uuid):
            return ChipOnNode(found, known.name)
    advice = (
        f"use one of {', '.join(str(chip_id(name)) for name in names)}" if names else "the node has no chips"
    )
    raise Failure("usage", f"{node} has no chip {chip}; {advice}")


def _with_missing_chips(state: FleetState, node: FleetNode) -> FleetNode:
    """Add the chips that the node's checks expect, and that the Device Plugin no longer lists."""
    expected = max((progress.expected_chips for progress in state.progress_of(node.name)), default=0)
    if not 0 < len(node.chips) < expected:
        return node
    prefix = node.chips[0].name.rpartition("-")[0]
    listed = {chip_id(chip.name) for chip in node.chips}
    missing = [
        Chip(f"{prefix}-{number}", "unknown", (), (), is_free=False)
        for number in range(expected)
        if number not in listed
    ]
    return replace(node, chips=tuple(sorted((*node.chips, *missing), key=lambda chip: chip_id(chip.name))))


async def read_fleet(client: Client) -> FleetState:
    """Read the cluster and the ledger, and decide what is isolated now."""
    cluster = await _observe(client)
    ledger = await store.ledger_document().read(client) or Ledger()
    decision = decide_isolation(cluster, ledger, time.time())
    return FleetState(cluster, decision, {node.name: node for node in fleet(cluster, decision)})


async def _observe(client: Client) -> Cluster:
    observer = Observer(client)
    await observer.load()
    return observer.cluster()
