"""Everything that one sync would do to Slurm, and the inventory that records it."""

import time
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace

from reconciler.api.documents import Manifest
from reconciler.api.kinds import NodePool
from reconciler.api.policies import ChipPolicy
from reconciler.core.changes import Change
from reconciler.core.findings import Finding
from reconciler.core.objects import Key
from reconciler.desired.model import Desired
from reconciler.targets.applier import is_up_to_date
from reconciler.targets.change_set import ChangeSet
from reconciler.targets.revert_backoff import REPEATED_DRIFT
from reconciler.targets.slurm import items
from reconciler.targets.slurm.controller.scripts import digest
from reconciler.targets.slurm.diff import live_items
from reconciler.targets.slurm.diff.configuration import Configuration
from reconciler.targets.slurm.items import Items
from reconciler.targets.slurm.live_state import Live
from reconciler.targets.slurm.stored_formats import Held, SlurmInventory


@dataclass
class SlurmPlan:
    desired: Desired
    wanted: Items
    live: Live
    stored: SlurmInventory | None
    with_kubernetes: bool
    configuration: Configuration
    declarations: list[Change] = field(default_factory=list)
    accounts: list[Change] = field(default_factory=list)
    scripts: list[Change] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    tried: str = ""  # the text of our file that has passed the trial
    unmade: set[Key] = field(default_factory=set)  # whose making has failed
    began_at: float = field(default_factory=time.time)

    def working_copy(self) -> "SlurmPlan":
        """Return a copy that can be revised without affecting this plan."""
        return replace(self, configuration=self.configuration.copy(), findings=list(self.findings))

    def revise(self, revised: Callable[[Change], Change]) -> None:
        """Replace every change with what `revised` returns for it."""
        self.declarations = list(map(revised, self.declarations))
        self.scripts = list(map(revised, self.scripts))
        self.configuration.changes = list(map(revised, self.configuration.changes))
        self.accounts = list(map(revised, self.accounts))

    def skip_reverts(self, keys: Container[Key]) -> None:
        reason = f"changed {REPEATED_DRIFT}; stop that, or put it in git"
        self.revise(lambda change: change.skipped(reason) if change.drift and change.key in keys else change)

    def change_set(self) -> ChangeSet:
        return ChangeSet(self.changes, findings=list(self.findings))

    def with_field_sources(self, changes: Iterable[Change]) -> list[Change]:
        return list(changes)  # planning has already set the sources

    @property
    def inventory(self) -> SlurmInventory | None:
        return self.stored

    @property
    def manifests(self) -> Sequence[Manifest]:
        return ()

    @property
    def compared(self) -> int:
        return 0

    @property
    def changes(self) -> list[Change]:
        shown = [] if self.with_kubernetes else self.declarations  # or else its plan has them
        return [*shown, *self.scripts, *self.configuration.changes, *self.accounts]

    @property
    def held(self) -> dict[Key, Held]:
        return {each.key: each for each in self.stored.items} if self.stored else {}

    @property
    def has_work(self) -> bool:
        return any(each.result == "planned" for each in self.changes)

    @property
    def is_idle(self) -> bool:
        return not self.has_work and is_up_to_date(self.stored, self.settled)

    def values_of(self, key: Key) -> dict[str, str]:
        values = self.wanted[key].values
        return {k: digest(v) for k, v in values.items()} if key.kind == items.SCRIPTS else dict(values)

    def announced(self) -> SlurmInventory:
        """The old inventory plus all that we are about to make or set, so that a crash orphans nothing."""
        revision, controller, held = self.desired.revision, self.live.controller, self.held
        for change in (each for each in self.changes if each.key in self.wanted and each.result != "skipped"):
            key, was = change.key, held.get(change.key) or _held(change.key, {}, made=False)
            if key.kind in items.IN_THE_DATABASE:
                was = was.with_changes(values=self.values_of(key) | was.values)
            if change.result == "done" or key.kind == items.SCRIPTS:  # with none, scripts are written again
                was = was.with_changes(values=self.values_of(key) if change.result == "done" else {})
            held[key] = was.with_changes(
                made=was.made or (change.action == "create" and key not in self.unmade)
            )
        stored = self.stored or SlurmInventory(origin=revision.origin, name=self.desired.name)
        owed = live_items.owed(controller, self.stored)
        stored = stored.with_changes(defaults="") if stored.owed and not owed else stored
        return self._with_baseline(stored, self.live).with_changes(
            owed=owed,
            origin=revision.origin,
            name=self.desired.name,
            with_kubernetes=self.with_kubernetes,
            items=tuple(held.values()),
            booted=controller.booted,
            in_force=live_items.in_force(controller, self.stored),
        )

    def settled(self, live: Live | None = None) -> SlurmInventory:
        """Return the inventory after a sync that left Slurm as `live`; by default, as it was when planned."""
        live = live or self.live
        revision, before = self.desired.revision, self.announced()
        held = {each.key: each for each in before.items}
        waiting = {each.key for each in (*self.changes, *self.declarations) if each.result == "skipped"}
        after = {
            key: _held(key, self.values_of(key), made=key in held and held[key].made)
            for key in self.wanted
            if key not in waiting
        } | {key: each for key, each in held.items() if key in waiting}
        declared = {k: v for k, v in before.declarations.items() if k in waiting} | self.desired.declarations
        reloaded = any(each.result == "done" for each in self.configuration.changes)
        return self._with_baseline(
            before.with_changes(defaults="", owed=None) if reloaded else before, live
        ).with_changes(
            revision=revision.commit,
            uncommitted=revision.uncommitted,
            items=tuple(after[key] for key in sorted(after)),
            objects_before=before.objects_before if waiting else len(after),
            pools=tuple(v for _, v in sorted(declared.items()) if isinstance(v, NodePool)),
            chip_policies=tuple(v for _, v in sorted(declared.items()) if isinstance(v, ChipPolicy)),
            booted=live.controller.booted,
            in_force=live_items.in_force(live.controller, before),
        )

    @staticmethod
    def _with_baseline(inventory: SlurmInventory, live: Live) -> SlurmInventory:
        if not live.controller.has_loaded_the_files:
            return inventory
        ours = {live_items.SETTINGS, *items.of_kind(live_items.written(live.files), items.PARTITION)}
        known = inventory.shown if inventory.defaults == live.files.defaults else {}
        shown = {name: known.get(name, each) for name, each in live_items.shown(live).items() if name in ours}
        return inventory.with_changes(files=live.files.digest, defaults=live.files.defaults, shown=shown)


def _held(key: Key, values: dict[str, str], *, made: bool) -> Held:
    return Held(kind=key.kind, name=key.name, account=key.namespace, values=values, made=made)
