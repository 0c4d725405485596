"""Gathers what a plan for Slurm needs. It writes nothing there but a scratch folder."""

from dataclasses import replace

from reconciler.core.changes import Change
from reconciler.core.errors import Failure
from reconciler.core.findings import error, errors_in, warning
from reconciler.core.wording import count, join_with_and
from reconciler.desired.model import Desired
from reconciler.targets.declarations import declaration_changes
from reconciler.targets.kubernetes.diff import prune_guards
from reconciler.targets.overrides import Overrides
from reconciler.targets.slurm import items
from reconciler.targets.slurm.controller import config_check, scripts, store
from reconciler.targets.slurm.controller.observer import observe
from reconciler.targets.slurm.controller.queries import read_files
from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.diff import live_items, preconditions
from reconciler.targets.slurm.diff.accounts import account_changes, spare_what_is_needed
from reconciler.targets.slurm.diff.configuration import Configuration
from reconciler.targets.slurm.diff.item_changes import NO_PRUNING, change_of, pairs_of, removals
from reconciler.targets.slurm.formats.conf_file import Files
from reconciler.targets.slurm.items import Item, Items, slurm_of
from reconciler.targets.slurm.plan import SlurmPlan
from reconciler.targets.slurm.stored_formats import SlurmInventory
from reconciler.targets.source_check import check_source

_NAMED = 5


class SlurmPlanner:
    def __init__(self, shell: Shell, *, with_kubernetes: bool) -> None:
        self._shell = shell
        self._with_kubernetes = with_kubernetes
        self._survived: set[tuple[str, str]] = set()  # a loop would try a change that waits at every pass

    async def close(self) -> None:
        """Do nothing, because this planner has no watches."""

    async def plan(
        self, desired: Desired, overrides: Overrides, *, preview: bool = False
    ) -> SlurmPlan | None:
        """None if this repository neither declares Slurm, nor ever has."""
        stored = await store.read(self._shell, SlurmInventory)
        if slurm_of(desired) is None and not (stored and stored.is_of(desired.name, desired.revision.origin)):
            return None
        refusal = _refusal(desired, overrides, stored)
        if refusal and not (preview and refusal.finding.rule == "other-source"):
            raise refusal
        files = await read_files(self._shell)
        wanted = self._sited(desired, files)
        live = await observe(self._shell, wanted, stored, files)
        plan = SlurmPlan(
            desired, wanted, live, stored, self._with_kubernetes, Configuration(wanted, live, stored)
        )
        plan.findings += [warning("other-source", f"sync would refuse: {refusal}")] if refusal else []
        plan.findings += preconditions.errors(wanted, live)
        _decide(plan, overrides, can_restart=self._shell.site.restart is not None)
        if stored is None and not overrides.adopt and (dropped := plan.configuration.dropped):
            some = dropped[:_NAMED] + [f"{len(dropped) - _NAMED} more"] * (len(dropped) > _NAMED)
            fix = "declare that, move it to slurm.conf, or give --adopt"
            message = f"{files.path} has {join_with_and(some)}; {fix}"
            plan.findings.append(error("other-owner", message))
        if plan.configuration.planned and not errors_in(plan.findings):
            plan.findings += preconditions.lost_qos(wanted, live, plan.configuration.text())
        if not errors_in(plan.findings):
            await self._try(plan)
        return plan

    def _sited(self, desired: Desired, files: Files) -> Items:
        slurm = slurm_of(desired)
        wanted = dict(slurm.items) if slurm else {}
        yields = slurm and not slurm.names_a_default and live_items.default_of_others(files)
        for key, item in wanted.items():
            if key.kind == items.SETTING and key.name in items.PHASES:
                wanted[key] = replace(item, values={items.VALUE: self._shell.site.path(key.name.lower())})
            elif key.kind == items.PARTITION and yields:
                wanted[key] = replace(item, values={**item.values, "Default": "NO"})
        return wanted

    async def _try(self, plan: SlurmPlan) -> None:
        configuration, files = plan.configuration, plan.live.files
        slurm = slurm_of(plan.desired)
        source = slurm.at() if slurm else None
        for change in (each for each in plan.scripts if each.key in plan.wanted):
            plan.findings += await scripts.syntax_errors(self._shell, plan.wanted[change.key])
        if configuration.planned and configuration.text() == plan.live.rejected:
            place = self._shell.site.place(self._shell.site.path(store.REJECTED))
            message = f"slurmctld did not survive this before; change it, or to try it again, delete {place}"
            plan.findings.append(error("slurm-rejected", message, source))
            return
        texts = [configuration.text(whole=True)] * bool(configuration.changes)
        plan.tried = configuration.text()
        for text in texts + [plan.tried] * bool(configuration.planned):
            if (files.digest, text) in self._survived:
                continue
            if objection := await config_check.objection(self._shell, files, text):
                plan.findings.append(error("slurm-config", f"Slurm refuses this: {objection}", source))
                return
            self._survived = {*list(self._survived)[:_NAMED], (files.digest, text)}


def _refusal(desired: Desired, overrides: Overrides, stored: SlurmInventory | None) -> Failure | None:
    if stored and stored.items and slurm_of(desired) is None and not overrides.allow_empty:
        held = count(len(stored.items), "item")
        return Failure(
            "empty", f"no SlurmCluster is declared, and {held} would go; give --allow-empty if that is meant"
        )
    if stored is None or overrides.adopt:
        return None
    if stored.name != desired.name:
        message = f"this Slurm is synced under the name {stored.name}; use that, or take it with --adopt"
        return Failure("other-source", message)
    try:
        check_source(desired, stored)
    except Failure as failure:
        return failure
    return None


def _decide(plan: SlurmPlan, overrides: Overrides, *, can_restart: bool) -> None:
    desired, live, stored, held = plan.desired, plan.live, plan.stored, plan.held
    for phase in map(str.lower, items.PHASES):
        key = items.key(items.SCRIPTS, phase)
        if pairs := pairs_of(live.scripts.get(phase, {}), plan.wanted.get(key, Item({})).values):
            plan.scripts.append(change_of("update", key, plan.wanted.get(key), pairs))
        elif key in plan.wanted and key in held and not held[key].values:
            plan.scripts.append(change_of("update", key, plan.wanted[key], {}, "the nodes may not have them"))
    if live.database:
        plan.accounts = account_changes(plan.wanted, live.database, held)

    brakes = prune_guards.PruneLimits(
        desired.revision.uncommitted and not overrides.prune_uncommitted, overrides.allow_mass_prune
    )
    going = removals(plan.changes)
    reason = brakes.blocked_reason(len(going), stored.objects_before if stored else 0)
    if reason := reason if desired.revision.config.prune else NO_PRUNING:
        plan.revise(lambda change: change.skipped(reason) if change.action == "delete" else change)
    advice = (
        "give --allow-restart"
        if can_restart
        else "set restart in the file of --slurm, and give --allow-restart"
    )
    allowed = can_restart and overrides.allow_restart
    plan.configuration.hold("" if allowed else f"slurmctld has to be restarted for it; {advice}")
    plan.accounts = spare_what_is_needed(plan.accounts, live, plan.configuration.text())

    def with_drift_flag(change: Change) -> Change:
        applied = held[change.key].values if change.key in held else None
        declared = plan.values_of(change.key) if change.key in plan.wanted else None
        return replace(change, drift=stored is not None and applied == declared)

    plan.revise(with_drift_flag)
    found = declaration_changes(desired, stored.declarations if stored else {}, brakes.blocked_reason(0, 0))
    plan.declarations = [each for each in found if each.key.kind != "FaultPolicy"]
