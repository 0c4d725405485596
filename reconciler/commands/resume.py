"""`resume`: ends suspensions, and resets the circuit breaker."""

from reconciler.core.errors import Failure
from reconciler.remediation import holds
from reconciler.report.suspend import Resumption
from reconciler.state.controls import ALL_APPLICATIONS, Controls
from reconciler.targets.connected import ConnectedTargets


async def clear_suspensions(
    targets: ConnectedTargets, name: str | None, *, sync: bool, faults: bool
) -> Resumption:
    def lifted(held: Controls) -> Controls:
        if name and ALL_APPLICATIONS in held.suspended:
            raise Failure("usage", "sync is suspended for every name; leave out --name")
        return held.with_changes(
            suspended={key: each for key, each in held.suspended.items() if name not in (None, key)}
        )

    names = None
    if sync:
        was, now = await targets.change_controls(lifted)
        names = sorted(was.suspended.keys() - now.suspended.keys())
    return Resumption(names, await targets.change_ledger(holds.resume) if faults else None)
