"""Everything that one sync would do, and the inventory that records it."""

import time
from collections.abc import Container, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace

from reconciler.api.documents import Manifest
from reconciler.api.kinds import NodePool
from reconciler.api.policies import ChipPolicy, FaultPolicy
from reconciler.core.changes import Change
from reconciler.core.findings import Finding, Location
from reconciler.core.objects import Key
from reconciler.desired.model import Desired
from reconciler.kube.client import Client
from reconciler.kube.store import DocumentStore
from reconciler.state.inventory import Inventory, InventoryEntry, sorted_entries
from reconciler.targets.applier import is_up_to_date
from reconciler.targets.change_set import ChangeSet
from reconciler.targets.declarations import rule_sources
from reconciler.targets.kubernetes.comparer import Comparer
from reconciler.targets.kubernetes.diff.digests import Digester
from reconciler.targets.kubernetes.diff.field_changes import with_sources
from reconciler.targets.kubernetes.diff.node_labels import Relabelling
from reconciler.targets.kubernetes.dry_run import DryRun
from reconciler.targets.kubernetes.sibling_applications import Siblings
from reconciler.targets.kubernetes.step import Removal, Step
from reconciler.targets.overrides import Overrides
from reconciler.targets.revert_backoff import REPEATED_DRIFT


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
    slot: DocumentStore[Inventory]
    stored: Mapping[Key, InventoryEntry]  # the inventory's entries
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
    began_at: float = field(default_factory=time.time)

    def working_copy(self) -> "Plan":
        """Return a copy for an applier, which learns UIDs and repeats dry runs as it creates objects."""
        copies = {step: copy(step) for step in self.due}
        return replace(
            self,
            steps=[copies.get(step, step) for step in self.steps],
            due=list(copies.values()),
            hooks=[copy(hook) for hook in self.hooks],
            nodes=[copy(node) for node in self.nodes],
            notes=list(self.notes),
        )

    def change_set(self) -> ChangeSet:
        started_hooks = any(hook.uid for hook in self.hooks)
        return ChangeSet(self.changes, self.hook_changes, self.findings, started_hooks=started_hooks)

    @property
    def inventory(self) -> Inventory | None:
        return self.slot.value

    @property
    def manifests(self) -> list[Manifest]:
        return [step.manifest for step in self.steps]

    @property
    def compared(self) -> int:
        return len(self.due)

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
    def follows_git(self) -> bool:
        """Whether it has more to do to objects than to revert drift."""
        removing = any(each.change and each.change.result == "planned" for each in self.removals)
        return removing or any(step.planned and not step.drift for step in self.due)

    @property
    def is_idle(self) -> bool:
        """Not even a digest or the revision is out of date."""
        if self.has_work or any(step.claim for step in self.due):
            return False
        return is_up_to_date(self.slot.value, self.settled)

    def source_of(self, key: Key) -> Location | None:
        return next((step.manifest.source for step in (*self.steps, *self.hooks) if step.key == key), None)

    def skip_reverts(self, keys: Container[Key]) -> None:
        for step in self.due:
            if step.change and step.key in keys:
                cause = step.change.reason or "changed"
                step.skip(f"{cause} {REPEATED_DRIFT}; stop that, or add an ignore rule")

    def with_field_sources(self, changes: Iterable[Change]) -> list[Change]:
        steps = {step.key: step for step in self.due}

        def locate(change: Change) -> Change:
            step = steps.get(change.key)
            if step is None or change.source != step.manifest.source or not change.fields:
                return change
            return replace(change, fields=with_sources(change.fields, step.manifest, drift=step.drift))

        return [locate(change) for change in changes]

    def announce(self) -> Inventory:
        """The old inventory plus all that we are about to make, so that a crash orphans nothing."""
        stored = self.slot.value or Inventory(origin=self.desired.revision.origin)
        entries = dict(self.stored)
        for step in self.due:
            if step.key not in entries:
                entries[step.key] = self.digester.entry(step.manifest, None)
            elif step.planned and not step.drift:
                # If the sync is cut short, nobody knows whether it was sent: neither version is then drift.
                entries[step.key] = entries[step.key].with_changes(sent="")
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
                "entries": ordered,
                "node_labels": {node: ours for node, ours in labels.items() if ours},
            }
        )

    def _in_order(self, entries: Mapping[Key, InventoryEntry]) -> tuple[InventoryEntry, ...]:
        return (
            tuple(entries.values())
            if all(step.key in self.stored for step in self.due)
            else sorted_entries(entries)
        )

    def settled(self, results: Sequence[Change] | None = None) -> Inventory:
        """Return the inventory after a sync that had these `results`; by default, those of the plan."""
        changes = self.changes if results is None else results
        deleted = {change.key for change in changes if change.action == "delete" and change.result == "done"}
        revision = self.desired.revision
        entries = dict(self.stored)
        staying = {removal.entry.key for removal in self.removals} - deleted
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
        waiting = any(change.result == "skipped" for change in changes)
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
