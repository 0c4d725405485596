"""Everything that one sync would do, and the inventory that records it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from reconciler.kube.client import Client
from reconciler.kube.resources import Resource
from reconciler.kube.store import Slot
from reconciler.plan.declarations import rule_sources
from reconciler.plan.digests import Digester
from reconciler.plan.nodes import Relabelling
from reconciler.spec.documents import Desired
from reconciler.spec.findings import Finding
from reconciler.spec.inventory import Entry, Inventory
from reconciler.spec.kinds import NodePool
from reconciler.spec.objects import Key
from reconciler.spec.outcome import Change, Outcome
from reconciler.spec.overrides import Overrides
from reconciler.spec.policies import ChipPolicy, FaultPolicy
from reconciler.sync.dry_run import DryRun, Step


@dataclass
class Removal:
    """An inventory entry that is no longer declared, and whose object is still there."""

    entry: Entry
    resource: Resource
    uid: str
    change: Change | None  # None if it is to stay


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
    digester: Digester
    steps: list[Step] = field(default_factory=list)
    nodes: list[NodeStep] = field(default_factory=list)
    removals: list[Removal] = field(default_factory=list)
    declarations: list[Change] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    hold: str = ""  # why nothing may be deleted yet
    cut_short: bool = False  # by a wait that ran out

    def dry_run(self, client: Client) -> DryRun:
        return DryRun(client, self.desired.name, adopt=self.overrides.adopt, hold=self.hold)

    @property
    def changes(self) -> list[Change]:
        parts: list[NodeStep | Step | Removal] = [*self.nodes, *self.steps, *self.removals]
        return self.declarations + [part.change for part in parts if part.change]

    @property
    def findings(self) -> list[Finding]:
        return self.notes + [step.problem for step in self.steps if step.problem]

    @property
    def has_work(self) -> bool:
        return any(change.result == "planned" for change in self.changes)

    @property
    def is_idle(self) -> bool:
        """Not even a digest or the revision is out of date."""
        return (
            not (self.has_work or any(step.claim for step in self.steps))
            and self.settled() == self.slot.value
        )

    def report_to(self, outcome: Outcome) -> None:
        outcome.describe(self.desired)
        outcome.changes = self.changes
        outcome.findings += self.findings

    def announced(self) -> Inventory:
        """The old inventory plus all that we are about to make, so that a crash orphans nothing."""
        stored = self.slot.value or Inventory(origin=self.desired.revision.origin)
        entries = {step.key: self.digester.entry(step.manifest, None) for step in self.steps}
        labels = {node.name: node.relabelling.ours_after(node.live) for node in self.nodes}
        labels |= {node: labels.get(node, {}) | ours for node, ours in stored.node_labels.items()}
        return stored.model_copy(
            update={
                "origin": self.desired.revision.origin,
                "entries": _sorted(entries | {entry.key: entry for entry in stored.entries}),
                "node_labels": {node: ours for node, ours in labels.items() if ours},
            }
        )

    def settled(self) -> Inventory:
        """The inventory once every step has been taken."""
        revision = self.desired.revision
        entries = {step.key: self.digester.entry(step.manifest, step.live) for step in self.steps}
        for removal in self.removals:
            if removal.change is None or removal.change.result != "done":
                entries[removal.entry.key] = removal.entry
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
            revision=revision.commit,
            uncommitted=revision.uncommitted,
            synced_at=stored.synced_at,
            entries=_sorted(entries),
            node_labels=labels,
            objects_before=stored.objects_before if waiting else len(self.steps),
            nodes_before=stored.nodes_before if waiting else len(labels),
            pools=tuple(each for each in declarations if isinstance(each, NodePool)),
            policies=tuple(each for each in declarations if isinstance(each, FaultPolicy)),
            chip_policies=tuple(each for each in declarations if isinstance(each, ChipPolicy)),
            sources=sources | rule_sources(self.desired),
        )


def _sorted(entries: Mapping[Key, Entry]) -> tuple[Entry, ...]:
    return tuple(entries[key] for key in sorted(entries))
