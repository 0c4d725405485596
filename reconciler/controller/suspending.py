"""`suspend` and `resume`. Sync's suspensions are in the controls, and that of faults in the ledger."""

import time

from reconciler.controller.status import names_in
from reconciler.faults import orders
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.report.suspending import Resumption, Suspended
from reconciler.spec.controls import EVERY_NAME, Controls, Suspension
from reconciler.spec.findings import Failure


async def suspend(client: Client, name: str | None, reason: str, *, sync: bool, faults: bool) -> Suspended:
    suspension = Suspension(at=time.time(), reason=reason)
    await names_in(client, name)
    if sync:
        await store.controls_slot().change(
            client, lambda held: held.but(suspended=held.suspended | {name or EVERY_NAME: suspension})
        )
    if faults:
        await store.ledger_slot().change(
            client,
            lambda ledger: ledger.but(
                suspended=ledger.suspended.but(reason=reason) if ledger.suspended else suspension
            ),
        )
    return Suspended([name or EVERY_NAME] if sync else [], faults)


async def resume(client: Client, name: str | None, *, sync: bool, faults: bool) -> Resumption:
    def lifted(held: Controls) -> Controls:
        if name and EVERY_NAME in held.suspended:
            raise Failure("usage", "sync is suspended for every name; leave out --name")
        return held.but(
            suspended={key: each for key, each in held.suspended.items() if name not in (None, key)}
        )

    names = None
    if sync:
        was, now = await store.controls_slot().change(client, lifted)
        names = sorted(was.suspended.keys() - now.suspended.keys())
    return Resumption(names, await store.ledger_slot().change(client, orders.resume) if faults else None)
