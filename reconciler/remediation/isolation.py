"""Decides which chips and nodes to isolate, and when each isolation ends."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from reconciler.ascend.chips import chip_id, resource_of
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.findings import Finding, warning
from reconciler.remediation.causes import find_affected_pods
from reconciler.remediation.escalation import due_escalations, reset_fault_count, review_escalation
from reconciler.remediation.evictability import Evictable
from reconciler.remediation.fault_history import currently_reported
from reconciler.remediation.holds import untested_chips
from reconciler.remediation.hot_resets import chips_to_reset, review_reset, why_not_drainable
from reconciler.remediation.scheduler_avoidance import is_avoided_without_isolation
from reconciler.scheduling.predicates import has_untolerated_taint
from reconciler.state.ledger import Fault, Isolation, Ledger

MAX_ENDED_ISOLATIONS = 200  # that the ledger keeps


@dataclass
class IsolationPlanner:
    """Decides which isolations start and which end.

    Call `run`, and then read the results from the fields `ledger`, `released` and `findings`.
    """

    cluster: Cluster
    healths: HealthByNode
    ledger: Ledger  # its fault history and circuit breaker are already up to date
    now: float
    # The node and chip of each escalation that ends now. The Device Plugin has to release those chips too.
    released: list[tuple[str, str]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def run(self) -> None:
        """End the isolations that are no longer needed, and start the new ones."""
        declared: dict[tuple[str, str, str], Isolation] = {}
        for hold in self._declared_holds():  # two holds can name one chip, by its old and its new number
            numbers = declared.get(hold.identity, hold).numbers_in_git
            declared[hold.identity] = hold.held_as((*numbers, *hold.numbers_in_git))
        for_faults = {isolation.identity: isolation for isolation in self._fault_isolations()}
        reviewed = [
            isolation if isolation.identity in for_faults else self._review(isolation, declared)
            for isolation in self.ledger.active_isolations
        ]
        active = {isolation.identity: isolation for isolation in reviewed if isolation.until is None}
        wanted = list(declared.values())
        if not self.ledger.is_halted:
            wanted += for_faults.values()
            wanted += due_escalations(self.cluster, self.healths, self.ledger.episodes, self.now)
            wanted += self._start_resets()
        for isolation in wanted:
            existing = active.setdefault(isolation.identity, isolation)
            if isolation.moves_pods and not existing.moves_pods:  # a stricter policy applies now
                active[isolation.identity] = isolation.with_changes(since=existing.since)
            elif not isolation.chip:  # a node condition's level can rise while it lasts
                active[isolation.identity] = existing.with_changes(
                    reason=isolation.reason, policy=isolation.policy
                )
        has_burn_in = self.cluster.chip_policy.burn_in is not None
        reviewed = [_marked_for_burn_in(isolation, has_burn_in) for isolation in reviewed]
        active = {key: _marked_for_burn_in(isolation, has_burn_in) for key, isolation in active.items()}
        ended = [
            isolation for isolation in (*self.ledger.isolations, *reviewed) if isolation.until is not None
        ]
        self.ledger = self.ledger.with_changes(isolations=(*ended[-MAX_ENDED_ISOLATIONS:], *active.values()))

    def _review(self, isolation: Isolation, declared: Mapping[tuple[str, str, str], Isolation]) -> Isolation:
        """Check whether an active isolation is still needed, and return the updated isolation.

        `declared` has the holds that ChipPolicies declare now. If the isolation ends now, the result has the
        field `until` set.
        """
        node, chip = isolation.node, isolation.chip
        health = self.healths.get(node)
        match isolation.cause:
            case "policy" if isolation.identity in declared:
                return declared[isolation.identity].with_changes(since=isolation.since)
            case "policy":
                return isolation.with_changes(until=self.now, outcome="the hold was removed from git")
            case "escalation":
                isolation = review_escalation(isolation, health, self.cluster.chip_policy, self.now)
                if isolation.until is not None:
                    if not self.cluster.chip_policy.burn_in:  # otherwise the node has to be tainted first
                        self.released.append((node, chip))
                    self.ledger = self.ledger.with_changes(
                        episodes=reset_fault_count(self.ledger.episodes, node, chip)
                    )
            case "fault" if not self._has_fault_to_isolate(node, chip):
                return isolation.with_changes(
                    until=self.now, outcome="the fault has cleared, or no longer needs isolation"
                )
            case "reset":
                return review_reset(self.cluster, health, isolation, self.ledger.moves, self.now)
        return isolation

    def _has_fault_to_isolate(self, node: str, chip: str) -> bool:
        """Return whether a chip has a fault that has not ended, and that needs isolation.

        If `chip` is "", the faults of the whole node are checked instead.
        """
        for occurrence in self.ledger.episodes:
            fault = occurrence.fault
            if occurrence.node != node or fault.chip != chip or occurrence.ended_at is not None:
                continue
            has_level_from_policy = fault.chip and fault.code and fault.policy
            if has_level_from_policy and fault.code not in self.cluster.chip_policy.levels:
                continue  # that ChipPolicy no longer lists its code
            if self._is_latch_being_released(node, fault):
                continue
            takes_capacity = self.cluster.safety_limits.takes_capacity(fault)
            if takes_capacity and not is_avoided_without_isolation(fault, self.healths[node]):
                return True
        return False

    def _declared_holds(self) -> Iterator[Isolation]:
        """Return an isolation for each hold that a ChipPolicy declares."""
        for hold, source in self.cluster.chip_policy.holds:
            # A hold stays active even if its chip or its node has disappeared.
            already_held = {
                number: isolation.chip
                for isolation in self.ledger.active_isolations
                if isolation.node == hold.node and isolation.cause == "policy"
                for number in isolation.numbers_in_git
            }
            chips = (chip for chip in self.cluster.chips_on(hold.node) if chip_id(chip) == hold.chip)
            if chip := already_held.get(hold.chip) or next(chips, None):
                yield Isolation(
                    node=hold.node,
                    chip=chip,
                    cause="policy",
                    reason=hold.reason,
                    policy=source,
                    moves_pods=True,
                    since=self.now,
                ).held_as([hold.chip])
                if chip_id(chip) != hold.chip:
                    message = (
                        f"{source} holds the chip that was number {hold.chip} of {hold.node}, and is now "
                        f"{chip}; to hold the chip that now has number {hold.chip}, run reconciler hold"
                    )
                    self.findings.append(warning("renumbered-chip", message))
            # A node that is in a pool but not in Kubernetes may belong to Slurm.
            elif hold.node in self.cluster.nodes or not self.cluster.pool_of(hold.node):
                message = (
                    f"{source} declares a hold on chip {hold.chip} of {hold.node}, "
                    "but that chip does not exist; check the node name and the chip number"
                )
                self.findings.append(warning("missing-chip", message))

    def _fault_isolations(self) -> Iterator[Isolation]:
        """Return an isolation for each faulty chip or node that a scheduler would otherwise keep using."""
        faults = (
            *self._faults_unknown_to_plugin(),
            *self._ignored_latches(),
            *self._faults_under_evictable_pods(),
        )
        for node, fault in faults:
            if self._is_latch_being_released(node, fault):
                continue
            if not is_avoided_without_isolation(fault, self.healths[node]):
                yield Isolation(
                    node=node,
                    chip=fault.chip,
                    cause="fault",
                    reason=f"{fault}, by {fault.source}",
                    policy=fault.policy,
                    since=self.now,
                )

    def _faults_unknown_to_plugin(self) -> Iterator[tuple[str, Fault]]:
        """Return the serious faults for which the Device Plugin might not take the chips out of use.

        These are faults of a whole node, faults whose level a ChipPolicy has changed, and faults in a report
        that a scheduler may ignore. Only nodes that are in a NodePool are checked.
        """
        for node, health in self.healths.items():
            if health.faults and self.cluster.pool_of(node):
                for fault in health.faults:
                    may_stay_in_use = fault.policy or not fault.chip or health.schedulers_may_ignore
                    if fault.effect in ("unhealthy", "pre-separated") and may_stay_in_use:
                        yield node, fault

    def _ignored_latches(self) -> Iterator[tuple[str, Fault]]:
        """Return ClusterD's latches on the chips that another scheduler than Volcano could give to a pod.

        Only nodes that are in a NodePool are checked.
        """
        for node, health in self.healths.items():
            if health.faults and self.cluster.pool_of(node):
                for fault in filter(health.is_latched_by_scheduler, health.faults):
                    schedulers = self._schedulers_by_resource.get(resource_of(fault.chip), ())
                    if not all(map(health.view_of, schedulers)):
                        yield node, fault

    @cached_property
    def _schedulers_by_resource(self) -> Mapping[str, set[str]]:
        schedulers = defaultdict(set)
        for pod in self.cluster.pods:
            if well_known.NODE_JOB_LABEL not in pod.labels:
                for resource in pod.npu_resources:
                    schedulers[resource].add(pod.scheduler)
        return schedulers

    def _is_latch_being_released(self, node: str, fault: Fault) -> bool:
        """Return whether a fault is the latch of a chip that awaits its burn-in test.

        The node is tainted for the test. An isolation as well would keep the chip out of the test.
        """
        return fault.effect == "latched" and (node, fault.chip) in untested_chips(self.ledger)

    def _faults_under_evictable_pods(self) -> Iterator[tuple[str, Fault]]:
        """Return each fault that makes the reconciler move a pod, together with the name of the node.

        A fault is left out if the pod's scheduler already avoids the faulty chip or node.
        """
        for affected in find_affected_pods(self.cluster, self.healths, ()):
            if not isinstance(affected.evictability, Evictable):
                continue
            pod = affected.pod
            taints = self.cluster.nodes[pod.node].taints
            foreign_taints = [taint for taint in taints if not taint["key"].startswith(well_known.GROUP)]
            if affected.cause.kind == "lost" and has_untolerated_taint(foreign_taints, pod.tolerations):
                continue
            view = self.healths[pod.node].view_of(pod.scheduler)
            avoided = view.unhealthy_chips if view else ()
            yield from ((pod.node, fault) for fault in affected.cause.faults if fault.chip not in avoided)

    def _start_resets(self) -> Iterator[Isolation]:
        """Return an isolation for each chip whose pods have to be moved away for a hot reset.

        The attempt is also recorded in the ledger, so that each fault leads to only one hot reset.
        """
        for occurrence in currently_reported(self.healths, self.ledger.episodes):
            node, fault = occurrence.node, occurrence.fault
            chips = chips_to_reset(self.cluster, node, self.healths[node], fault)
            if not chips or occurrence.reset_tried:
                continue
            if reason := why_not_drainable(self.cluster, node, chips):
                message = (
                    f"{node} {fault.chip} needs a hot reset, but the reconciler does not move pods away "
                    f"for the reset, because {reason}"
                )
                self.findings.append(warning("not-reset", message))
                continue
            history = tuple(
                other.with_changes(reset_tried=True) if other is occurrence else other
                for other in self.ledger.episodes
            )
            self.ledger = self.ledger.with_changes(episodes=history)
            for chip in chips:
                yield Isolation(
                    node=node,
                    chip=chip,
                    cause="reset",
                    reason=f"hot reset of {fault.chip} ({fault})",
                    policy=self.cluster.chip_policy.hot_reset_source,
                    moves_pods=True,
                    since=self.now,
                )


def _marked_for_burn_in(isolation: Isolation, has_burn_in: bool) -> Isolation:
    """Mark an isolation whose chip has to pass the burn-in test when it is released."""
    is_needed = has_burn_in and isolation.cause in ("hold", "policy", "escalation")
    return (
        isolation if isolation.needs_burn_in == is_needed else isolation.with_changes(needs_burn_in=is_needed)
    )
