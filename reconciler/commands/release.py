"""`release`: returns a chip to service by changing the ledger, which a running daemon watches."""

import time

from reconciler.commands.hold import enforce_isolation, find_chip
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.remediation import holds
from reconciler.remediation.executor import node_patches
from reconciler.report.hold import ChipOrder


async def release_chip(client: Client, node: str, chip: str) -> ChipOrder:
    target = await find_chip(client, node, chip)
    latches, health = await node_patches.unlatch(client, *target.place), target.machine.health
    unheard = not health.is_fully_trusted
    before, after = await store.ledger_document().change(
        client, lambda ledger: holds.release(ledger, *target.place, time.time(), reports_untrusted=unheard)
    )
    lifted = [each.cause for each in before.active_isolations if each not in after.active_isolations]
    return await enforce_isolation(client, target, before, [*lifted, *latches])
