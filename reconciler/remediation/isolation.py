"""Which chips and nodes we keep new pods off, and until when."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from reconciler.api.value_types import format_duration
from reconciler.ascend import fault_levels, hot_reset
from reconciler.ascend.chips import chip_id
from reconciler.cluster.health_sources.device_plugin import DEVICE_PLUGIN
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.nodes import chip_names
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.findings import Finding, warning
from reconciler.remediation import escalation, eviction_groups
from reconciler.remediation.causes import Case, Cause, cases
from reconciler.remediation.evictability import Evictable, decide_owner
from reconciler.remediation.fault_history import current
from reconciler.remediation.scheduler_avoidance import closes_itself
from reconciler.scheduling.predicates import has_untolerated_taint
from reconciler.state.ledger import Episode, Fault, Isolation, Ledger

HISTORY = 200  # ended isolations that the ledger keeps


@dataclass
class Isolator:
    cluster: Cluster
    healths: HealthByNode
    ledger: Ledger  # with this moment's episodes and breaker
    now: float
    released: list[tuple[str, str]] = field(default_factory=list)  # the plugin has to let go of these too
    findings: list[Finding] = field(default_factory=list)

    def run(self) -> None:
        declared = {each.identity: each for each in self._declared()}
        needed = {each.identity: each for each in self._for_faults()}
        reviewed = [
            each if each.identity in needed else self._review(each, declared) for each in self.ledger.isolated
        ]
        active = {each.identity: each for each in reviewed if each.until is None}
        wanted = list(declared.values())
        if not self.ledger.is_halted:
            wanted += [
                *needed.values(),
                *escalation.escalations(self.cluster, self.healths, self.ledger.episodes, self.now),
            ]
            wanted += self._for_resets()
        for each in wanted:
            standing = active.setdefault(each.identity, each)
            if each.vacate and not standing.vacate:  # a graver rule has come to hold
                active[each.identity] = each.but(since=standing.since)
        ended = [each for each in (*self.ledger.isolations, *reviewed) if each.until is not None]
        self.ledger = self.ledger.but(isolations=(*ended[-HISTORY:], *active.values()))

    def _review(self, isolation: Isolation, declared: dict[tuple[str, str, str], Isolation]) -> Isolation:
        node, health = isolation.node, self.healths.get(isolation.node)
        match isolation.cause:
            case "policy" if isolation.identity in declared:
                return declared[isolation.identity].but(since=isolation.since)
            case "policy":
                return isolation.but(until=self.now, outcome="no longer held in git")
            case "escalation":
                isolation = escalation.serve(isolation, health, self.cluster.chip_rules, self.now)
                if isolation.until is not None:
                    self.released.append((node, isolation.chip))
                    self.ledger = self.ledger.but(
                        episodes=escalation.forgive(self.ledger.episodes, node, isolation.chip)
                    )
            case "fault":
                open_faults = (
                    each.fault for each in self.ledger.episodes if each.node == node and each.ended_at is None
                )
                graded = self.cluster.chip_rules.levels
                standing = (each for each in open_faults if not each.rule or each.code in graded)
                serious = filter(self.cluster.brakes.takes_capacity, standing)
                if not any(
                    each.chip == isolation.chip and not closes_itself(each, self.healths[node])
                    for each in serious
                ):
                    return isolation.but(until=self.now, outcome="its fault no longer calls for it")
            case "reset":
                return self._review_reset(isolation)
        return isolation

    def _declared(self) -> Iterator[Isolation]:
        for hold, rule in self.cluster.chip_rules.holds:
            known = [
                each.chip
                for each in self.ledger.isolated
                if each.node == hold.node and each.cause == "policy"
            ]
            if chip := next(
                (each for each in (*known, *self._chips(hold.node)) if chip_id(each) == hold.chip), None
            ):
                yield Isolation(
                    node=hold.node,
                    chip=chip,
                    cause="policy",
                    reason=hold.reason,
                    rule=rule,
                    vacate=True,
                    since=self.now,
                )
            elif hold.node in self.cluster.nodes or not self.cluster.pool_of(hold.node):  # it may be Slurm's
                message = f"{rule} holds chip {hold.chip} of {hold.node}, which does not exist; check it"
                self.findings.append(warning("missing-chip", message))

    def _for_faults(self) -> Iterator[Isolation]:
        """Faults that a scheduler would go on placing pods on."""
        wanted = []
        for name, health in self.healths.items():
            if health.faults and self.cluster.pool_of(name):
                blocking = (each for each in health.faults if each.effect in ("unhealthy", "pre-separated"))
                wanted += [(name, each) for each in blocking if each.rule or not each.chip]
        for case in cases(self.cluster, self.healths, ()):
            pod, node = case.pod, self.cluster.nodes[case.pod.node]
            others = [taint for taint in node.taints if not taint["key"].startswith(well_known.GROUP)]
            if isinstance(case.owner, Evictable) and not (
                case.cause.kind == "lost" and has_untolerated_taint(others, pod.tolerations)
            ):
                view = self.healths[node.name].view_of(pod.scheduler)
                avoided = view.unhealthy_chips if view else ()
                wanted += [(node.name, each) for each in case.cause.faults if each.chip not in avoided]
        for name, fault in wanted:
            if not closes_itself(fault, self.healths[name]):
                reason = f"{fault}, by {fault.source}"
                yield Isolation(
                    node=name, chip=fault.chip, cause="fault", reason=reason, rule=fault.rule, since=self.now
                )

    def _for_resets(self) -> Iterator[Isolation]:
        """No API resets a chip. The plugin does, by itself, once no pod holds any chip of its group."""
        for episode in current(self.healths, self.ledger.episodes):
            group = self._reset_group(episode.node, episode.fault)
            if not group or episode.reset_tried or not self._can_vacate(episode, group):
                continue
            assert self.cluster.chip_rules.hot_reset
            tried = tuple(
                each.but(reset_tried=True) if each is episode else each for each in self.ledger.episodes
            )
            self.ledger = self.ledger.but(episodes=tried)
            reason, rule = (
                f"hot reset of {episode.fault.chip} ({episode.fault})",
                self.cluster.chip_rules.hot_reset[1],
            )
            for chip in group:
                yield Isolation(
                    node=episode.node,
                    chip=chip,
                    cause="reset",
                    reason=reason,
                    rule=rule,
                    vacate=True,
                    since=self.now,
                )

    def _reset_group(self, node: str, fault: Fault) -> list[str]:
        """The chips to vacate for this fault; none if a reset is not its cure."""
        settings = self.cluster.chip_rules.hot_reset[0] if self.cluster.chip_rules.hot_reset else None
        if not (settings and settings.vacate and fault.code and fault.level in settings.levels):
            return []
        separated = (fault_levels.SEPARATE, fault_levels.MANUALLY_SEPARATE)
        if fault.source != DEVICE_PLUGIN.name or any(
            each.level in separated for each in self.healths[node].of_chips([fault.chip])
        ):
            return []
        size = settings.group_size or hot_reset.group_size(fault.chip, self.cluster.nodes[node].labels)
        return hot_reset.reset_group(fault.chip, self._chips(node), size)

    def _can_vacate(self, episode: Episode, group: list[str]) -> bool:
        for pod in self.cluster.pods_on(episode.node):
            if pod.chips.intersection(group) and not pod.terminating and (why := self._obstacle(pod)):
                message = (
                    f"the reset group of {episode.node} {episode.fault.chip} is not vacated: "
                    f"Pod {pod.namespace}/{pod.name} would hold up the reset, since {why}"
                )
                self.findings.append(warning("not-reset", message))
                return False
        return True

    def _obstacle(self, pod: Pod) -> str | None:
        owner = decide_owner(self.cluster, pod)
        if not isinstance(owner, Evictable):
            return "it is not ours to move"
        [wave] = eviction_groups.gather(self.cluster, [Case(pod, Cause("reset", (), "", ""), owner)])
        if not isinstance(wave, eviction_groups.EvictionGroup):
            return "its group is not ours to move"
        dangers = (
            eviction_groups.danger(each, eviction_groups.spent_after(wave, each, self.cluster, ()))
            for each in wave.workloads
        )
        return next(filter(None, dangers), None)

    def _review_reset(self, isolation: Isolation) -> Isolation:
        settings, health = self.cluster.chip_rules.hot_reset, self.healths.get(isolation.node)
        if health is None or settings is None or not settings[0].vacate:
            return isolation.but(until=self.now, outcome="hot reset no longer applies")
        if health.state != "monitored":
            return isolation.but(vacate=False)
        if self.now - isolation.since >= settings[0].timeout:
            outcome = f"not reset within {format_duration(settings[0].timeout)}; check the plugin's -hotReset"
            return isolation.but(until=self.now, outcome=outcome)
        if any(isolation.chip in self._reset_group(isolation.node, each) for each in health.faults):
            return isolation.but(vacate=True)
        if any(each.effect == "resetting" for each in health.of_chips([isolation.chip])):
            return isolation.but(vacate=False)
        return isolation.but(until=self.now, outcome="its group is clean")

    def _chips(self, name: str) -> list[str]:
        node = self.cluster.nodes.get(name)
        return chip_names(node, self.cluster.pool_of(name)) if node else []
