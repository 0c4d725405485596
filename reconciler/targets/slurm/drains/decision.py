"""Which Slurm nodes to drain, whose jobs to requeue, and which to give back.

Slurm cannot close one chip, so a bad one takes its node out. The node's `Reason` is the only record: it
says that we drained it, and why.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from reconciler.core.changes import Change
from reconciler.core.objects import Key
from reconciler.remediation.fleet import FleetNode
from reconciler.state.inventory import Inventory
from reconciler.state.ledger import Ledger
from reconciler.targets.slurm import items
from reconciler.targets.slurm.diff.item_changes import change_of
from reconciler.targets.slurm.live_state import RUNNING, Controller, Job, Node

_OURS = "npu-reconciler: "
_LONGEST_REASON = 200


class Cause(NamedTuple):
    kind: Literal["held", "fault", "maintenance"]
    text: str
    requeues: bool = True

    @property
    def reason(self) -> str:
        """Of characters that scontrol hands back as they went in."""
        plain = re.sub(r"[^\w.,:;/()+-]+", " ", f"{self.kind}: {self.text}")
        return (_OURS + plain)[:_LONGEST_REASON].strip()


@dataclass(frozen=True)
class Reports:
    """What Kubernetes knows of the chips."""

    condemned: Mapping[str, Cause] = field(default_factory=dict)
    sound: frozenset[str] = frozenset()  # a node with no report that can be trusted is neither
    halted: str = ""


def halted(ledger: Ledger) -> str:
    brake = "fault handling is suspended" if ledger.suspended else "the breaker has tripped"
    return f"{brake}; see: reconciler resume --help" if ledger.is_halted else ""


def reports_of(machines: Iterable[FleetNode], brake: str) -> Reports:
    condemned, sound = {}, set()
    for machine in machines:
        if causes := sorted(_causes(machine), key=lambda each: not each.requeues):
            condemned[machine.name] = causes[0]
        elif machine.health.is_fully_trusted and all(
            each.effect != "resetting" for each in machine.health.faults
        ):
            sound.add(machine.name)
    return Reports(condemned, frozenset(sound), brake)


def _causes(machine: FleetNode) -> Iterator[Cause]:
    for fault in machine.health.faults:
        # A kubelet that is gone says nothing of the chips, and Slurm watches its own daemons.
        if fault.source != "kubelet" and (fault.is_fatal or fault.effect == "pre-separated"):
            yield Cause("fault", f"{fault.chip} {fault}".strip(), fault.is_fatal)
    for isolation, _ in machine.isolations:
        if isolation.cause in ("hold", "escalation"):
            yield Cause("fault", f"{isolation.chip} {isolation.reason}", isolation.moves_pods)


def drain_changes(inventory: Inventory, reports: Reports, controller: Controller) -> list[Change]:
    """Each node before its jobs, so that none of them comes back to it."""
    pooled = {node for pool in inventory.pools for node in pool.spec.node_names}
    causes: dict[str, Cause] = {}
    for node, cause in (
        *((node, cause) for node, cause in reports.condemned.items() if node in pooled),
        *_declared(inventory),
    ):
        if node not in causes or cause.requeues:
            causes[node] = cause
    found = (
        _node_change(name, node, causes.get(name), name in reports.sound)
        for name, node in controller.nodes.items()
    )
    changes = list(filter(None, found))
    requeues = {}
    jobs = {each.id: each for each in controller.jobs}
    for job in (each for each in controller.jobs if each.state in RUNNING):
        if node := next((each for each in job.nodes if each in causes and causes[each].requeues), ""):
            whole = job.id.partition("+")[0]  # the parts of a heterogeneous job go together, by the first
            requeues[whole] = _requeue(whole, jobs.get(f"{whole}+0", job), node)
    changes += requeues.values()
    if reports.halted:
        return [replace(change, result="skipped", reason=reports.halted) for change in changes]
    return changes


def is_ours(node: Node) -> bool:
    return "DRAIN" in node.states and node.reason.startswith(_OURS)


def _declared(inventory: Inventory) -> Iterator[tuple[str, Cause]]:
    for pool in inventory.pools:
        cause = Cause("maintenance", f"NodePool {pool.metadata.name}", requeues=False)
        yield from ((node, cause) for node in pool.spec.maintenance_nodes)
    for policy in inventory.chip_policies:
        yield from (
            (each.node, Cause("held", f"chip {each.chip}, {each.reason}")) for each in policy.spec.hold
        )


def _node_change(name: str, node: Node, cause: Cause | None, is_sound: bool) -> Change | None:
    # To drain a node that is out already would replace its reason, and clear a FAIL.
    key, drained = items.key(items.NODE, name), not {"DRAIN", "FAIL", "DOWN"}.isdisjoint(node.states)
    # Its chips stay condemned until a report clears them, whatever else comes and goes.
    awaits_report = node.reason.startswith(f"{_OURS}fault") and not is_sound
    if cause and not drained:
        return _change(key, State=(node.states[0], "DRAIN"), Reason=(node.reason or None, cause.reason))
    if not is_ours(node) or (awaits_report and not (cause and cause.kind == "fault")):
        return None
    if cause is None:
        return _change(key, f"it was drained by {node.reason}", State=("DRAIN", "UNDRAIN"))
    return _change(key, Reason=(node.reason, cause.reason)) if node.reason != cause.reason else None


def _requeue(name: str, job: Job, node: str) -> Change:
    change = _change(items.key(items.JOB, name), f"{job.user}'s, on {node}", State=(job.state, "REQUEUED"))
    if job.requeueable:
        return change
    return change.skipped(
        f"{change.reason}; it cannot be requeued, so it runs on until it ends, or: scancel {name}"
    )


def _change(key: Key, reason: str = "", **pairs: tuple[str | None, str]) -> Change:
    return change_of("update", key, None, pairs, reason)
