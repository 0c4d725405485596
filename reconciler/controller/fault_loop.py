"""Moves pods off unhealthy chips for as long as we hold the remediation Lease.

It shares nothing with the sync loop: pools and policies come from the cluster, so it never waits for git.
"""

import asyncio
import logging
import time

from reconciler.controller.journal import Journal
from reconciler.faults.moves import decide
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.concurrency import together, woken
from reconciler.kube.lease import Lease
from reconciler.remedy.mover import Mover
from reconciler.remedy.observer import Observer
from reconciler.report.text import move_line
from reconciler.spec.findings import errors_in, finding_of
from reconciler.spec.state import Ledger

_BUSY_TICK = 0.5  # open moves have deadlines
_IDLE_TICK = 30  # reports go stale
_RETRY = 2

log = logging.getLogger(__name__)


class FaultLoop:
    def __init__(self, client: Client, observer: Observer) -> None:
        self._observer = observer
        self._lease = Lease(client, lease.REMEDIATION)
        self._changed = asyncio.Event()
        self._journal = Journal()

    async def run(self) -> None:
        await together(self._observer.watch(self._changed.set), self._lease.keep_leading(self._lead))

    async def _lead(self, client: Client) -> None:
        log.info("handling faults")
        while True:
            try:
                await self._handle(client)
            except lease.Lost:
                raise
            except Exception as failure:  # a write may have half happened, so start again from the ledger
                self._journal.tell([finding := finding_of(failure)])
                self._lease.note = str(finding)
                await asyncio.sleep(_RETRY)

    async def _handle(self, client: Client) -> None:
        slot = store.ledger_slot()
        await slot.read(client)
        mover = Mover(client, slot)
        while True:
            ledger = slot.value or Ledger()
            if self._observer.current:
                decision = decide(self._observer.cluster(), ledger, time.time())
                await mover.carry_out(decision)
                finished = {move.uid for move in ledger.moves if move.state == "done"}
                moves = [move for move in decision.moves.values() if move.uid not in finished]
                self._journal.tell(decision.findings, map(move_line, moves))
                self._lease.note = next(map(str, errors_in(decision.findings)), "")
            else:
                self._lease.note = "a watch is down, so no pod is moved"
            busy = slot.value and any(move.state != "done" for move in slot.value.moves)
            await woken(self._changed, _BUSY_TICK if busy else _IDLE_TICK)
