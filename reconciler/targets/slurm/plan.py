"""The plan for one sync of Slurm: the changes to apply, and the inventory to store before and after."""

import time
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace

from reconciler.api.chip_policy import ChipPolicy
from reconciler.api.documents import Manifest
from reconciler.api.fault_policy import FaultPolicy
from reconciler.api.node_pool import NodePool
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
from reconciler.targets.slurm.diff.configuration import ConfigurationDiff
from reconciler.targets.slurm.items import Items
from reconciler.targets.slurm.live_state import LiveSlurm
from reconciler.targets.slurm.stored_formats import InventoryItem, SlurmInventory


@dataclass
class SlurmPlan:
    """The changes that would make one Slurm cluster match a revision.

    This class implements `TargetPlan`.
    """

    desired: Desired
    wanted: Items  # the revision's items, adapted to this controller
    live: LiveSlurm
    stored: SlurmInventory | None
    with_kubernetes: bool
    configuration: ConfigurationDiff
    declarations: list[Change] = field(default_factory=list)
    accounts: list[Change] = field(default_factory=list)
    scripts: list[Change] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    checked_text: str = ""  # the text of the managed file that passed the configuration check
    newest_revision: str | None = None  # for `Inventory.newest_revision`
    failed_creations: set[Key] = field(default_factory=set)
    began_at: float = field(default_factory=time.time)

    def working_copy(self) -> "SlurmPlan":
        """Return a copy whose changes and findings can be edited without affecting this plan."""
        return replace(self, configuration=self.configuration.copy(), findings=list(self.findings))

    def revise(self, revised: Callable[[Change], Change]) -> None:
        """Replace each change in the plan with the result of `revised(change)`."""
        self.declarations = list(map(revised, self.declarations))
        self.scripts = list(map(revised, self.scripts))
        self.configuration.changes = list(map(revised, self.configuration.changes))
        self.accounts = list(map(revised, self.accounts))

    def skip_reverts(self, keys: Container[Key]) -> None:
        reason = (
            f"something outside git has changed this part of Slurm {REPEATED_DRIFT}; "
            "stop the person or tool that makes the change, or put the change in git"
        )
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
        # With Kubernetes, the plan for Kubernetes already lists the changes to pools and policies.
        declarations = [] if self.with_kubernetes else self.declarations
        return [*declarations, *self.scripts, *self.configuration.changes, *self.accounts]

    @property
    def inventory_items(self) -> dict[Key, InventoryItem]:
        """The entries in the stored inventory, by key, in a new dict that the caller can modify."""
        return {item.key: item for item in self.stored.items} if self.stored else {}

    @property
    def has_work(self) -> bool:
        return any(change.result == "planned" for change in self.changes)

    @property
    def is_idle(self) -> bool:
        return not self.has_work and is_up_to_date(self.stored, self.settled)

    def values_to_store(self, key: Key) -> dict[str, str]:
        """Return the values that git declares for `key`, converted to the inventory's format.

        For scripts, the inventory stores digests instead of the texts.
        """
        values = self.wanted[key].values
        if key.kind == items.SCRIPTS:
            return {number: digest(text) for number, text in values.items()}
        return dict(values)

    def announced(self) -> SlurmInventory:
        """Return the inventory to store before the plan is applied.

        The result is the old inventory, plus everything that the plan will create or update. So even if the
        sync crashes, everything that the sync created is in the inventory.
        """
        controller = self.live.controller
        origin = self.desired.revision.origin
        entries = self.inventory_items
        for change in self.changes:
            if change.key in self.wanted and change.result != "skipped":
                entries[change.key] = self._announced_item(change, entries.get(change.key))
        stored = self.stored or SlurmInventory(origin=origin, name=self.desired.name)
        pending_reload = live_items.pending_reload(controller, self.stored)
        if stored.owed and not pending_reload:  # someone else reloaded, so the baseline is out of date
            stored = stored.with_changes(defaults="")
        return self._with_baseline(stored, self.live).with_changes(
            owed=pending_reload,
            origin=origin,
            name=self.desired.name,
            with_kubernetes=self.with_kubernetes,
            items=tuple(entries.values()),
            booted=controller.boot_time,
            in_force=live_items.settings_in_effect(controller, self.stored),
        )

    def _announced_item(self, change: Change, previous: InventoryItem | None) -> InventoryItem:
        key = change.key
        entry = previous or _inventory_item(key, {}, made=False)
        if change.result == "done":
            entry = entry.with_changes(values=self.values_to_store(key))
        elif key.kind == items.SCRIPTS:  # with no stored digests, the next sync writes the scripts again
            entry = entry.with_changes(values={})
        elif key.kind in items.DATABASE_KINDS:
            entry = entry.with_changes(values=self.values_to_store(key) | entry.values)
        is_created = change.action == "create" and key not in self.failed_creations
        return entry.with_changes(made=entry.made or is_created)

    def settled(self, live: LiveSlurm | None = None) -> SlurmInventory:
        """Return the inventory to store after a sync.

        `live` is the state of Slurm after the sync. If `live` is None, the state at planning time is used.
        """
        live = live or self.live
        revision = self.desired.revision
        announced = self.announced()
        before = {item.key: item for item in announced.items}
        skipped = {change.key for change in (*self.changes, *self.declarations) if change.result == "skipped"}
        after = {
            key: _inventory_item(key, self.values_to_store(key), made=key in before and before[key].made)
            for key in self.wanted
            if key not in skipped
        }
        after |= {key: item for key, item in before.items() if key in skipped}
        kept = {key: value for key, value in announced.declarations.items() if key in skipped}
        declarations = [value for _, value in sorted((kept | self.desired.declarations).items())]
        reloaded = any(change.result == "done" for change in self.configuration.changes)
        inventory = announced.with_changes(defaults="", owed=None) if reloaded else announced
        return self._with_baseline(inventory, live).with_changes(
            revision=revision.commit,
            newest_revision=self.newest_revision,
            uncommitted=revision.uncommitted,
            items=tuple(after[key] for key in sorted(after)),
            objects_before=announced.objects_before if skipped else len(after),
            pools=tuple(pool for pool in declarations if isinstance(pool, NodePool)),
            policies=tuple(policy for policy in declarations if isinstance(policy, FaultPolicy)),
            chip_policies=tuple(policy for policy in declarations if isinstance(policy, ChipPolicy)),
            booted=live.controller.boot_time,
            in_force=live_items.settings_in_effect(live.controller, announced),
        )

    @staticmethod
    def _with_baseline(inventory: SlurmInventory, live: LiveSlurm) -> SlurmInventory:
        """Return a copy of `inventory` that also records the settings and partitions that slurmctld reports.

        The recorded values are called the baseline. The baseline is later used to find drift in fields that
        git does not set. Baseline values that the inventory already has are kept while they are still valid.
        See `live_items.baseline`.
        """
        if not live.controller.has_loaded_files:
            return inventory
        files = live.files
        managed = {live_items.SETTINGS_KEY, *items.of_kind(live_items.file_items(files), items.PARTITION)}
        still_valid = inventory.shown if inventory.defaults == files.defaults_digest else {}
        baseline = {
            name: still_valid.get(name, values)
            for name, values in live_items.controller_values(live).items()
            if name in managed
        }
        return inventory.with_changes(files=files.digest, defaults=files.defaults_digest, shown=baseline)


def _inventory_item(key: Key, values: dict[str, str], *, made: bool) -> InventoryItem:
    return InventoryItem(kind=key.kind, name=key.name, account=key.namespace, values=values, made=made)
