"""The `release` command: returns a chip to service.

The command ends the chip's isolation in the ledger. A running daemon watches the ledger, and acts on the
change.
"""

import time

from reconciler.commands.hold import enforce_isolation, find_chip
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.remediation import holds
from reconciler.remediation.executor import node_patches
from reconciler.report.hold import HoldResult


async def release_chip(client: Client, node: str, chip: str) -> HoldResult:
    """Return a chip to service.

    This ends an operator's hold, and an isolation that repeated faults caused (an escalation). It also clears
    the chip's `ManuallySeparateNPU` state in the Device Plugin.
    """
    target = await find_chip(client, node, chip)
    latches = await node_patches.unlatch(client, *target.location)
    untrusted = not target.node.health.is_fully_trusted
    before, after = await store.ledger_document().change(
        client,
        lambda ledger: holds.release(ledger, *target.location, time.time(), reports_untrusted=untrusted),
    )
    lifted = [
        isolation.cause for isolation in before.active_isolations if isolation not in after.active_isolations
    ]
    return await enforce_isolation(client, target, before, [*lifted, *latches])
