"""The `release` command: returns a chip to service, or a node that is in its checks.

The command ends the chip's isolation in the ledger. A running daemon watches the ledger, and acts on the
change.
"""

import asyncio
import time
from dataclasses import replace

from reconciler.ascend import clusterd
from reconciler.commands.hold import (
    FleetState,
    client_with_node,
    enforce_isolation,
    find_chip,
    other_schedulers,
    read_fleet,
    read_result,
)
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, warning
from reconciler.core.resources import CONFIG_MAPS
from reconciler.core.wording import suggestion
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.remediation import holds
from reconciler.remediation.chip_renumbering import follow_renumbered_chips
from reconciler.remediation.executor import node_patches
from reconciler.remediation.maintenance.controls import skip_checks
from reconciler.remediation.maintenance.return_to_service import start_returns
from reconciler.report.chip_result import ChipResult
from reconciler.report.hold import HoldResult, SkippedChecks
from reconciler.state.ledger import Ledger
from reconciler.targets.connected_targets import ConnectedTargets, reporting_outage

_NOT_UNDRAINED = (
    "the node may still be drained on {target}: {cause}; run this command again when that is fixed"
)
_CLUSTERD_TIMEOUT = clusterd.LATCH_PERIOD + 10  # seconds


async def release(targets: ConnectedTargets, node: str, chip: str, *, skips_checks: bool) -> ChipResult:
    """Return a chip to service on every target that has its node."""
    started_at = time.time()
    result = ChipResult(node, chip, is_release=True)
    client = await client_with_node(targets, node)
    if client:
        result.on_kubernetes = await release_chip(client, node, chip, skips_checks=skips_checks)
    for connection, scheduler in other_schedulers(targets):
        if not client:
            result.chip, result.had_stored_hold = await scheduler.release(node, chip, must_exist=True)
        async with reporting_outage(connection, _NOT_UNDRAINED, result.notes):
            if client:  # the hold may be from before the node joined Kubernetes
                _, result.had_stored_hold = await scheduler.release(node, chip, must_exist=False)
            result.drains += filter(None, [await scheduler.update_node(node, started_at)])
    if targets.client and not client and (await read_fleet(targets.client)).cluster.chip_policy.burn_in:
        message = f"{node} is not a Kubernetes node, so the burn-in test cannot run on it; test it yourself"
        result.notes.append(warning("needs-kubernetes", message))
    return result


async def release_node(targets: ConnectedTargets, node: str) -> SkippedChecks:
    """Return a node to service without its checks, on every target that has the node."""
    if targets.client is None:
        message = f"only Kubernetes nodes have checks to skip; name the chip of {node} to release"
        raise Failure("usage", message)
    result = await skip_node_checks(targets.client, node)
    findings, drains = list(result.findings), []
    for connection, scheduler in other_schedulers(targets):
        async with reporting_outage(connection, _NOT_UNDRAINED, findings):
            if drain := await scheduler.update_node(node, time.time()):
                drains.append(drain)
                findings += drain.findings
    return replace(result, drains=drains, findings=findings)


async def release_chip(client: Client, node: str, chip: str, *, skips_checks: bool = False) -> HoldResult:
    """Return a chip to service, after the burn-in test if a ChipPolicy has one.

    This ends an operator's hold, and an isolation that repeated faults caused (an escalation). It also clears
    the chip's `ManuallySeparateNPU` state in the Device Plugin and in ClusterD.
    """
    state = await read_fleet(client)
    target = find_chip(state, node, chip)
    has_test = bool(state.cluster.chip_policy.burn_in) and node in state.cluster.nodes and not skips_checks
    # The node of a latched chip has no taint, so clearing the latch would offer a chip that git holds.
    is_held_in_git = any(
        isolation.identity == (*target.location, "policy") for isolation, _ in target.node.isolations
    )
    latches = [] if is_held_in_git else await node_patches.read_latches(client, *target.location)
    problems: list[Finding] = []
    if latches and not has_test:  # otherwise the node's checks clear the latch, once the node is tainted
        latches, problems = await _unlatch(client, *target.location)

    def released(ledger: Ledger) -> Ledger:
        now = time.time()
        untrusted = not target.node.health.is_fully_trusted
        ledger = follow_renumbered_chips(state.cluster, ledger)
        ledger = holds.release(ledger, *target.location, now, reports_untrusted=untrusted)
        if has_test:
            return holds.require_burn_in(ledger, *target.location, now, is_latched=bool(latches))
        return _without_checks(state, ledger, node) if skips_checks else ledger

    before, after = await store.ledger_document().change(client, released)
    lifted = [
        isolation.cause for isolation in before.active_isolations if isolation not in after.active_isolations
    ]
    result = await read_result(client, target, [*lifted, *latches], await enforce_isolation(client, before))
    return replace(result, findings=[*problems, *result.findings])


async def _unlatch(client: Client, node: str, chip: str) -> tuple[list[str], list[Finding]]:
    """Clear a chip's latches. Return their names, and an error if the account may not clear ClusterD's."""
    latches = await node_patches.read_latches(client, node, chip)
    try:
        await node_patches.unlatch(client, node, chip)
    except node_patches.LatchDenied as denial:
        return [latch for latch in latches if latch != node_patches.CLUSTERD_LATCH], [denial.finding]
    if node_patches.CLUSTERD_LATCH in latches:
        await _wait_for_clusterd(client, node, chip)
    return latches, []


async def _wait_for_clusterd(client: Client, node: str, chip: str) -> None:
    """Wait until ClusterD's report no longer shows a chip's latch, or until ClusterD has had enough time.

    Volcano avoids the chip until then, and the node may keep its taint.
    """

    async def is_latched() -> bool:
        shards = [
            clusterd.parse_shard(body["metadata"]["name"], body.get("data") or {})
            async for page, _ in client.pages(CONFIG_MAPS, clusterd.NAMESPACE)
            for body in page
        ]
        entry = clusterd.ClusterDReport.of(filter(None, shards)).devices.get(node)
        return entry is not None and chip in entry.manually_separated

    deadline = time.monotonic() + _CLUSTERD_TIMEOUT
    while await is_latched() and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(1)


async def skip_node_checks(client: Client, node: str) -> SkippedChecks:
    """Return a node to service without its checks and its burn-in test."""
    state = await read_fleet(client)
    known = {*state.cluster.nodes, *(progress.node for progress in state.decision.ledger.nodes_in_progress)}
    if node not in known:
        raise Failure("usage", f"the cluster has no node {node}; {suggestion(node, known)}")
    before, _ = await store.ledger_document().change(
        client, lambda ledger: _without_checks(state, ledger, node)
    )
    problems = []
    for progress in state.progress_of(node):  # the checks may not have cleared these latches yet
        for chip in set(progress.released_chips) - before.isolated_chips.get(node, set()):
            _, denials = await _unlatch(client, node, chip)
            problems += denials
    enforcement = await enforce_isolation(client, before)
    after = await read_fleet(client)
    remaining = after.progress_of(node)
    unfinished = {progress.procedure for progress in remaining}
    return SkippedChecks(
        node,
        skipped=[progress for progress in state.progress_of(node) if progress.procedure not in unfinished],
        remaining=remaining,
        maintenance=after.cluster.declared_maintenance.get(node, ""),
        isolations=after.nodes[node].isolations if node in after.nodes else (),
        findings=[*problems, *enforcement.findings],
    )


def _without_checks(state: FleetState, ledger: Ledger, node: str) -> Ledger:
    """Waive a node's checks, including those that are due and that no decision has recorded yet."""
    now = time.time()
    return skip_checks(start_returns(state.cluster, state.decision.healths, ledger, now), node, now)
