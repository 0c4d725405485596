"""`rollback`: syncs an earlier revision, and stays on it until the branch moves."""

import time

from reconciler.commands.sync import sync_once
from reconciler.core.errors import Failure
from reconciler.core.findings import errors_in, warning
from reconciler.desired.loader import Loader
from reconciler.report.progress import Progress
from reconciler.state.controls import RollbackPin
from reconciler.state.inventory import Inventory
from reconciler.targets import controls, history
from reconciler.targets.connected import ConnectedTargets
from reconciler.targets.outcome import Outcome
from reconciler.targets.overrides import Overrides
from reconciler.targets.source_check import check_source
from reconciler.targets.target import Leader
from reconciler.targets.waits import Halt, Patience

_SHORTEST_ID = 4
# How the note of a failed fetch begins in the releases that do not publish `Progress.error_rule`.
_LEGACY_FETCH_NOTE = "cannot fetch"


async def roll_back(
    targets: ConnectedTargets,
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
    leader = await targets.primary.sync_leader(name)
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
            targets,
            name,
            RollbackPin(revision=revision, over=over, at=time.time(), open=True) if revision else None,
        )
        outcome.revision, outcome.pinned_over = revision, over[0] if over and revision else None
        if suspension := (await targets.read_controls()).suspension_of(name):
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
    pin = RollbackPin(revision=revision, over=(head.revision.commit,), at=time.time()) if revision else None
    outcome.describe(desired := await loader.load_aside(pin))
    if desired.name != name:
        raise Failure("name", f"that revision has the name {desired.name}; give --name {name}")
    if not errors_in(desired.findings):
        await _pin(targets, name, pin)
        await sync_once(targets, loader, desired, overrides, outcome, wait=wait)
    return None


async def _await_loop(
    targets: ConnectedTargets, name: str, revision: str, patience: Patience, outcome: Outcome
) -> None:
    async def synced() -> bool:
        inventory = await targets.primary.read_inventory(name)
        last = inventory.history[-1] if inventory and inventory.history else None
        return (
            last is not None
            and (last.revision, last.uncommitted) == (revision, False)
            and last.result in ("synced", "partial")
        )

    when = await patience.until(synced, f"the loop to sync {revision[:7]}")
    stored = await targets.primary.read_inventory(name)
    objects = [(each.api_version, each.key) for each in (stored.entries if stored else ())]
    try:
        if when:
            outcome.held_up = True
            outcome.findings.append(
                warning("timeout", f"the loop had not synced it {when}; see: reconciler status")
            )
        else:
            await targets.primary.wait_until_healthy(name, objects, patience)
    except Halt as halt:
        outcome.findings.append(halt.finding(None))
    outcome.health = await targets.primary.read_health(name, objects)


async def _inventory(targets: ConnectedTargets, loader: Loader) -> tuple[str, Inventory]:
    """REPO is read only if it has to be: in an incident there may be no clone at hand."""
    names = await targets.applications(loader.repository.request.name)
    name = names[0] if len(names) == 1 else (await loader.load_aside()).name
    if inventory := await targets.primary.read_inventory(name):
        return name, inventory
    raise Failure("rollback", f"nothing has been synced under the name {name}; check REPO and --name")


async def _previous(
    targets: ConnectedTargets, loader: Loader, name: str, inventory: Inventory, leader: Leader | None
) -> str:
    """A commit that was refused is in no history. To leave it is to stay on the last one that is."""
    pin, last = (
        (await targets.read_controls()).pins.get(name),
        inventory.history[-1] if inventory.history else None,
    )
    leaving = last.revision if last and not last.uncommitted else None
    if leader is None:
        head = (await loader.load_aside()).revision.commit
        pin, leaving = pin if pin and head in pin.over else None, leaving and head
    elif leader.error and not _cannot_fetch(leader) and last and last.result in ("synced", "partial"):
        leaving = None
    if earlier := history.previous(
        inventory.history, pin.revision if pin else leaving, pinned=pin is not None
    ):
        return earlier
    raise Failure("rollback", "the history has no earlier commit that was synced; name one with --to")


def _cannot_fetch(leader: Leader) -> bool:
    """Return whether the leader's error is that it cannot reach git, which says nothing about a commit."""
    rule = Progress.parse(leader.progress).error_rule
    if rule is None:
        return leader.error.startswith(_LEGACY_FETCH_NOTE)
    return rule == "fetch"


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


async def _pin(targets: ConnectedTargets, name: str, pin: RollbackPin | None) -> None:
    await targets.change_controls(lambda held: held.with_pin(name, pin))
