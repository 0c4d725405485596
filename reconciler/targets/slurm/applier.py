"""Carries a plan for Slurm out. After the first failure nothing more is applied, and nothing is pruned."""

import shlex
from collections.abc import Sequence
from contextlib import suppress

from reconciler.core.changes import Change
from reconciler.core.concurrency import to_the_end
from reconciler.core.errors import Failure
from reconciler.core.findings import warning
from reconciler.core.objects import Key
from reconciler.targets.slurm import config_check, reconfigure, sacctmgr, scripts, store
from reconciler.targets.slurm.diff.accounts import account_changes
from reconciler.targets.slurm.diff.configuration import Configuration
from reconciler.targets.slurm.diff.item_changes import removals
from reconciler.targets.slurm.items import Item
from reconciler.targets.slurm.live_state import Live
from reconciler.targets.slurm.observer import observe
from reconciler.targets.slurm.plan import SlurmPlan
from reconciler.targets.slurm.queries import read_files
from reconciler.targets.slurm.shell import Shell


async def carry_out(shell: Shell, plan: SlurmPlan) -> None:
    await _Applier(shell, plan).run()


class _Applier:
    def __init__(self, shell: Shell, plan: SlurmPlan) -> None:
        self._shell = shell
        self._plan = plan
        self._inventory = plan.announced()
        self._at_work: Sequence[Change] = ()

    async def run(self) -> None:
        shell, plan = self._shell, self._plan
        if plan.has_work:
            self._inventory = plan.noted(self._inventory, "unfinished")
            await store.write(shell, self._inventory)
        try:
            live = await self._steps() if plan.has_work else plan.live
        except Failure as failure:
            for change in _planned(plan.changes):
                change.result = "failed" if any(change is each for each in self._at_work) else "skipped"
            plan.findings.append(failure.finding)
            with suppress(Failure):
                inventory = self._inventory.but(items=plan.announced().items)
                await store.write(shell, plan.noted(inventory, "failed", str(failure)))
            return
        for change in _planned(plan.declarations):
            change.result = "done"
        await store.write(shell, plan.concluded(live))

    async def _steps(self) -> Live:
        """Accounts come before the enforcement that needs them, and go after the partitions."""
        shell, plan = self._shell, self._plan
        await self._accounts([each for each in _planned(plan.accounts) if each.action != "delete"])
        if due := _planned(plan.scripts):
            self._at_work = due
            texts = {each.key.name: plan.wanted.get(each.key, Item({})).values for each in due}
            await scripts.write_scripts(shell, texts)
            await reconfigure.distribute(shell)
            _done(due)
        if plan.configuration.planned:
            self._at_work = plan.configuration.changes
            await to_the_end(self._reload())  # or a signal could leave slurmctld dead
        await self._accounts(removals(_planned(plan.accounts)))
        live = await observe(shell, plan.wanted, plan.stored, await read_files(shell))
        done = {each.key for each in plan.configuration.changes if each.result == "done"}
        for change in Configuration(plan.wanted, live, plan.settled(live)).changes:
            if change.key in done and change.action != "delete":
                shown = ", ".join(f"{each.label}={each.before}" for each in change.fields)
                plan.findings.append(
                    warning("slurm", f"{change.key} was set, and has {shown}", change.source)
                )
        return live

    async def _accounts(self, due: Sequence[Change]) -> None:
        if not due:
            return
        plan, cluster = self._plan, self._plan.live.controller.cluster
        assert plan.live.database
        self._at_work = due
        complaints, left = dict[Key, str](), list(due)
        for _ in range(2):  # to add what exists in part ignores its attributes, so they are set next
            if left:
                complaints = await sacctmgr.write(self._shell, left, cluster, plan.live.database) | complaints
                after, keys = await sacctmgr.read_database(self._shell, cluster), {each.key for each in left}
                left = [each for each in account_changes(plan.wanted, after, plan.held) if each.key in keys]
                plan.unmade = {each.key for each in left if each.action == "create"}
        undone = {each.key for each in left}
        _done([each for each in due if each.key not in undone])
        for change in _planned(due):
            said = complaints.get(change.key, "it reads back otherwise")
            raise Failure("slurm-accounting", f"cannot {change.action} {change.key}: {said}", change.source)

    async def _reload(self) -> None:
        shell, plan, configuration = self._shell, self._plan, self._plan.configuration
        if await read_files(shell) != plan.live.files:
            raise Failure("slurm", "slurm.conf was edited meanwhile; run it again")
        for removal in removals(configuration.planned):
            # A reload would kill a job that has come since the plan. Slurm's own delete refuses to.
            name = shlex.quote(f"PartitionName={removal.key.name}")
            if removal.key.name in plan.live.controller.partitions:
                [answer] = await shell.ask(f"scontrol update {name} State=DRAIN && scontrol delete {name}")
                if answer.code and "in use" not in answer.complaint:
                    raise Failure("slurm", f"cannot delete {removal.key}: {answer.complaint}")
                if answer.code:
                    configuration.drain(removal, "a job")
        text = configuration.text()
        if text != plan.tried and (objection := await config_check.objection(shell, plan.live.files, text)):
            raise Failure("slurm-config", f"Slurm refuses the part that is not held back: {objection}")
        if not self._inventory.owed:  # or else the file in place was never loaded
            await reconfigure.keep_previous(shell, plan.live.files.text)
        self._inventory = self._inventory.but(owed="restart" if configuration.restarts else "reconfigure")
        await store.write(shell, self._inventory)
        try:
            booted = plan.live.controller.booted
            await reconfigure.reload(shell, text, booted, restarts=configuration.restarts)
        except reconfigure.RolledBack:
            self._inventory = self._inventory.but(owed=None)
            raise
        self._inventory = self._inventory.but(owed=None, defaults="")
        _done(configuration.planned)
        await store.write(shell, plan.noted(self._inventory, "unfinished"))


def _planned(changes: Sequence[Change]) -> list[Change]:
    return [each for each in changes if each.result == "planned"]


def _done(changes: Sequence[Change]) -> None:
    for each in changes:
        each.result = "done"
