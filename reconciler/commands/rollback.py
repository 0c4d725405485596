"""`history` and `rollback`."""

import time

from reconciler.commands import sync
from reconciler.core.errors import Failure
from reconciler.core.findings import errors_in, warning
from reconciler.desired.loader import Loader
from reconciler.report.status import Leader
from reconciler.state.controls import Pin
from reconciler.state.inventory import Inventory
from reconciler.targets import controls, history
from reconciler.targets.kubernetes.health_reader import gather_health
from reconciler.targets.kubernetes.waits import Halt, Patience
from reconciler.targets.outcome import Outcome
from reconciler.targets.overrides import Overrides
from reconciler.targets.selection import Targets
from reconciler.targets.source_check import check_source

_SHORTEST_ID = 4


async def histories(targets: Targets, only: str | None) -> list[tuple[str, Inventory]]:
    found = [(name, await targets.inventory(name)) for name in await targets.names(only)]
    if targets.client and (slurm := await targets.slurm_inventory(only)):
        found.append((slurm.name, slurm))
    return [(name, inventory) for name, inventory in found if inventory]


async def rollback(
    targets: Targets,
    loader: Loader,
    to: str | None,
    overrides: Overrides,
    outcome: Outcome,
    *,
    clear: bool,
    wait: bool,
) -> str | None:
    """Pins, or clears the pin, and syncs. If a loop is there to sync, gives its identity instead."""
    name, inventory = await _inventory(targets, loader)
    leader = await targets.leader(name)
    revision = (
        None
        if clear
        else await _named(loader, inventory, to)
        if to
        else await _previous(targets, loader, name, inventory, leader)
    )
    if leader:
        last = history.commits(inventory.history)[-1:]
        over = tuple(each.pinned_over or each.revision or "" for each in last)
        await _pin(
            targets, name, Pin(revision=revision, over=over, at=time.time(), open=True) if revision else None
        )
        outcome.revision, outcome.pinned_over = revision, over[0] if over and revision else None
        if suspension := (await targets.controls()).suspension_of(name):
            outcome.findings.append(controls.suspended(suspension))
            outcome.held_up = True
        elif wait and revision:
            await _await_loop(targets, name, revision, Patience(overrides.timeout), outcome)
        return leader.identity
    head = await loader.load_aside()
    if head.name != name or head.revision.commit is None:
        raise Failure(
            "name", f"{loader.repository} is not the git repository that {name} is synced from; check REPO"
        )
    check_source(head, inventory)
    pin = Pin(revision=revision, over=(head.revision.commit,), at=time.time()) if revision else None
    outcome.describe(desired := await loader.load_aside(pin))
    if desired.name != name:
        raise Failure("name", f"that revision has the name {desired.name}; give --name {name}")
    if not errors_in(desired.findings):
        await _pin(targets, name, pin)
        await sync.sync(targets, loader, desired, overrides, outcome, wait=wait)
    return None


async def _await_loop(
    targets: Targets, name: str, revision: str, patience: Patience, outcome: Outcome
) -> None:
    async def synced() -> bool:
        inventory = await targets.inventory(name)
        last = inventory.history[-1] if inventory and inventory.history else None
        return (
            last is not None
            and (last.revision, last.uncommitted) == (revision, False)
            and last.result in ("synced", "partial")
        )

    when = await patience.until(synced, f"the loop to sync {revision[:7]}")
    stored = await targets.inventory(name)
    objects = [(each.api_version, each.key) for each in (stored.entries if stored else ())]
    try:
        if when:
            outcome.held_up = True
            outcome.findings.append(
                warning("timeout", f"the loop had not synced it {when}; see: reconciler status")
            )
        elif targets.client:
            await patience.until_healthy(targets.client, name, objects)
    except Halt as halt:
        outcome.findings.append(halt.finding(None))
    if targets.client:
        outcome.health = await gather_health(targets.client, name, objects)


async def _inventory(targets: Targets, loader: Loader) -> tuple[str, Inventory]:
    """REPO is read only if it has to be: in an incident there may be no clone at hand."""
    names = await targets.names(loader.repository.request.name)
    name = names[0] if len(names) == 1 else (await loader.load_aside()).name
    if inventory := await targets.inventory(name):
        return name, inventory
    raise Failure("rollback", f"nothing has been synced under the name {name}; check REPO and --name")


async def _previous(
    targets: Targets, loader: Loader, name: str, inventory: Inventory, leader: Leader | None
) -> str:
    """A commit that was refused is in no history. To leave it is to stay on the last one that is."""
    pin, last = (
        (await targets.controls()).pins.get(name),
        inventory.history[-1] if inventory.history else None,
    )
    leaving = last.revision if last and not last.uncommitted else None
    if leader is None:
        head = (await loader.load_aside()).revision.commit
        pin, leaving = pin if pin and head in pin.over else None, leaving and head
    elif (
        leader.error
        and not leader.error.startswith("cannot fetch")
        and last
        and last.result in ("synced", "partial")
    ):
        leaving = None
    if earlier := history.previous(
        inventory.history, pin.revision if pin else leaving, pinned=pin is not None
    ):
        return earlier
    raise Failure("rollback", "the history has no earlier commit that was synced; name one with --to")


async def _named(loader: Loader, inventory: Inventory, to: str) -> str:
    known = {each.revision for each in inventory.history if each.revision and each.revision.startswith(to)}
    if len(known) == 1 and len(to) >= _SHORTEST_ID:
        return known.pop()
    head = await loader.load_aside()
    if head.revision.origin.repository == inventory.origin.repository and (
        commit := loader.repository.resolve(to)
    ):
        return commit
    raise Failure(
        "revision",
        f"neither the history nor a clone in {loader.repository} has {to}; see: reconciler history",
    )


async def _pin(targets: Targets, name: str, pin: Pin | None) -> None:
    await targets.change_controls(lambda held: held.with_pin(name, pin))
