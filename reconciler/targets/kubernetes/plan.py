"""Everything that one sync would do, and the inventory that records it."""

import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from reconciler.api.kinds import NodePool
from reconciler.api.policies import ChipPolicy, FaultPolicy
from reconciler.core.changes import Change
from reconciler.core.findings import Finding, Location, errors_in
from reconciler.core.objects import Key
from reconciler.core.resources import Resource
from reconciler.desired import apply_order
from reconciler.desired.model import Desired
from reconciler.kube.client import Client
from reconciler.kube.store import Slot
from reconciler.state.inventory import Entry, Inventory, Result, Sync, in_order
from reconciler.targets.declarations import rule_sources
from reconciler.targets.history import record_of, recorded
from reconciler.targets.kubernetes.comparer import Comparer
from reconciler.targets.kubernetes.diff.digests import Digester
from reconciler.targets.kubernetes.diff.field_changes import located
from reconciler.targets.kubernetes.diff.node_labels import Relabelling
from reconciler.targets.kubernetes.dry_run import DryRun
from reconciler.targets.kubernetes.sibling_applications import Siblings
from reconciler.targets.kubernetes.step import Step
from reconciler.targets.overrides import Overrides


@dataclass
class Removal:
    """An inventory entry that is no longer declared, and whose object is still there."""

    entry: Entry
    resource: Resource
    uid: str
    change: Change | None  # None if it is to stay
    wave: int

    @property
    def place(self) -> tuple[int, int]:
        """A Namespace or CRD goes last, whatever its wave."""
        stage = apply_order.stage(self.entry.key)
        return (self.wave if stage != apply_order.FOUNDATION else -sys.maxsize), stage


@dataclass
class NodeStep:
    name: str
    relabelling: Relabelling
    live: Mapping[str, str]
    change: Change | None = None


@dataclass
class Plan:
    desired: Desired
    overrides: Overrides
    slot: Slot[Inventory]
    stored: Mapping[Key, Entry]  # the inventory's entries
    digester: Digester
    siblings: Siblings
    steps: list[Step] = field(default_factory=list)
    due: list[Step] = field(default_factory=list)  # those that their digests do not vouch for
    unlisted: set[Key] = field(default_factory=set)  # stored, or declared, and not among the steps
    nodes: list[NodeStep] = field(default_factory=list)
    removals: list[Removal] = field(default_factory=list)
    declarations: list[Change] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    hold: str = ""  # why nothing may be deleted yet
    hooks: list[Step] = field(default_factory=list)  # only if this sync calls for them
    hook_run: str = ""
    cut_short: str = ""  # why a wait ended it
    began_at: float = field(default_factory=time.time)

    def dry_run(self, client: Client) -> DryRun:
        return DryRun(
            Comparer(client, self.desired.name, self.overrides.adopt, self.hold, self.siblings.is_given_up)
        )

    @property
    def changes(self) -> list[Change]:
        parts: list[NodeStep | Step | Removal] = [*self.nodes, *self.due, *self.removals]
        return self.declarations + [part.change for part in parts if part.change]

    @property
    def hook_changes(self) -> list[Change]:
        """A SyncFail hook is among them only once it has been called for."""
        return [
            hook.change
            for hook in self.hooks
            if hook.change and (hook.change.hook != "SyncFail" or hook.uid or hook.problem)
        ]

    @property
    def findings(self) -> list[Finding]:
        return self.notes + [step.problem for step in (*self.due, *self.hooks) if step.problem]

    @property
    def has_work(self) -> bool:
        return bool(self.hooks) or any(change.result == "planned" for change in self.changes)

    @property
    def has_more_to_write(self) -> bool:
        parts: list[Step | Removal] = [*self.due, *self.removals]
        return any(part.change and part.change.result == "planned" for part in parts)

    @property
    def follows_git(self) -> bool:
        """Whether it has more to do to objects than to revert drift."""
        removing = any(each.change and each.change.result == "planned" for each in self.removals)
        return removing or any(step.planned and not step.drift for step in self.due)

    @property
    def is_idle(self) -> bool:
        """Not even a digest or the revision is out of date."""
        if self.has_work or any(step.claim for step in self.due) or self.slot.value is None:
            return False
        ended = all(each.result in ("synced", "partial") for each in self.slot.value.history[-1:])
        return ended and self.settled() == self.slot.value

    def source_of(self, key: Key) -> Location | None:
        return next((step.manifest.source for step in (*self.steps, *self.hooks) if step.key == key), None)

    def mark_drift(self) -> None:
        for step in self.due:
            if step.change:
                step.change.drift = step.drift

    def locate_fields(self) -> None:
        for step in self.due:
            if step.change:
                step.change.fields = located(step.change.fields, step.manifest, drift=step.drift)

    def announce(self) -> Inventory:
        """The old inventory plus all that we are about to make, so that a crash orphans nothing."""
        stored = self.slot.value or Inventory(origin=self.desired.revision.origin)
        entries = dict(self.stored)
        for step in self.due:
            if step.key not in entries:
                entries[step.key] = self.digester.entry(step.manifest, None)
            elif step.planned and not step.drift:
                # If the sync is cut short, nobody knows whether it was sent: neither version is then drift.
                entries[step.key] = entries[step.key].but(sent="")
        ordered = self._in_order(entries)
        self.stored = entries if len(entries) == len(self.stored) else {each.key: each for each in ordered}
        labels = {node.name: node.relabelling.ours_after(node.live) for node in self.nodes}
        labels |= {node: labels.get(node, {}) | ours for node, ours in stored.node_labels.items()}
        return stored.model_copy(
            update={
                "origin": self.desired.revision.origin,
                "folder": self.desired.revision.folder,
                "namespace": self.desired.revision.config.namespace,
                "hook_run": self.hook_run,
                "history": self._history("unfinished") if self.has_work else stored.history,
                "entries": ordered,
                "node_labels": {node: ours for node, ours in labels.items() if ours},
            }
        )

    def interrupted(self, why: str) -> Inventory:
        assert self.slot.value
        return self.slot.value.but(
            history=self._history(
                "unfinished" if why == self.cut_short and not errors_in(self.findings) else "failed", why
            )
        )

    def concluded(self) -> Inventory:
        inventory = self.settled()
        skipped = next((change for change in self.changes if change.result == "skipped"), None)
        last = inventory.history[-1] if inventory.history else None
        if (
            last is None
            or last.result != "synced"
            or (last.revision, last.uncommitted) != (inventory.revision, inventory.uncommitted)
        ):
            history = (
                self._history("partial", f"{skipped.key}: {skipped.reason}")
                if skipped
                else self._history("synced")
            )
            inventory = inventory.but(history=history)
        return inventory.but(synced_at=self.began_at) if inventory != self.slot.value else inventory

    def _in_order(self, entries: Mapping[Key, Entry]) -> tuple[Entry, ...]:
        return (
            tuple(entries.values())
            if all(step.key in self.stored for step in self.due)
            else in_order(entries)
        )

    def _history(self, result: Result, message: str = "") -> tuple[Sync, ...]:
        self.mark_drift()
        done = [change for change in self.changes if change.result == "done"]
        record = record_of(self.desired.revision, self.began_at, result, done, message)
        return recorded(self.slot.value.history if self.slot.value else (), record)

    def settled(self) -> Inventory:
        """The inventory once every step has been taken."""
        revision = self.desired.revision
        entries = dict(self.stored)
        staying = {
            each.entry.key for each in self.removals if not each.change or each.change.result != "done"
        }
        for key in self.unlisted - staying:
            entries.pop(key, None)
        for step in self.due:
            entries[step.key] = self.digester.entry(step.manifest, step.live, entries.get(step.key))
        stored = self.slot.value or Inventory(origin=revision.origin)
        held = {change.key for change in self.declarations if change.result == "skipped"}
        declared = {
            key: each for key, each in stored.declarations.items() if key in held
        } | self.desired.declarations
        declarations = [declared[key] for key in sorted(declared)]
        kept = tuple(f"{key} " for key in held)
        sources = {rule: place for rule, place in stored.sources.items() if rule.startswith(kept)}
        labels = {node.name: ours for node in self.nodes if (ours := node.relabelling.ours_after(node.live))}
        waiting = any(change.result == "skipped" for change in self.changes)
        return Inventory(
            origin=revision.origin,
            folder=revision.folder,
            namespace=revision.config.namespace,
            bases=revision.bases,
            history=stored.history,
            revision=revision.commit,
            uncommitted=revision.uncommitted,
            synced_at=stored.synced_at,
            entries=self._in_order(entries),
            node_labels=labels,
            objects_before=stored.objects_before if waiting else len(self.steps),
            nodes_before=stored.nodes_before if waiting else len(labels),
            pools=tuple(each for each in declarations if isinstance(each, NodePool)),
            policies=tuple(each for each in declarations if isinstance(each, FaultPolicy)),
            chip_policies=tuple(each for each in declarations if isinstance(each, ChipPolicy)),
            sources=sources | rule_sources(self.desired),
        )
