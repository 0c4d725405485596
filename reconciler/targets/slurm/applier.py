"""Applies a plan to Slurm. After the first failure nothing more is applied, and nothing is pruned."""

import shlex
from collections.abc import Sequence

from reconciler.core.changes import Change
from reconciler.core.concurrency import run_to_completion
from reconciler.core.errors import Failure
from reconciler.core.findings import warning
from reconciler.core.objects import Key
from reconciler.targets.applier import Applier
from reconciler.targets.slurm.controller import config_check, reconfigure, sacctmgr, scripts, store
from reconciler.targets.slurm.controller.observer import observe
from reconciler.targets.slurm.controller.queries import read_files
from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.diff.accounts import account_changes
from reconciler.targets.slurm.diff.configuration import Configuration
from reconciler.targets.slurm.diff.item_changes import removals
from reconciler.targets.slurm.items import Item
from reconciler.targets.slurm.live_state import Live
from reconciler.targets.slurm.plan import SlurmPlan
from reconciler.targets.slurm.stored_formats import SlurmInventory


class SlurmApplier(Applier[SlurmPlan, SlurmInventory]):
    """Writes accounts, scripts and the configuration file, and makes slurmctld load the file."""

    def __init__(self, shell: Shell, plan: SlurmPlan) -> None:
        super().__init__(plan.working_copy())
        self._shell = shell
        self._live = plan.live
        self._in_progress: Sequence[Change] = ()  # the changes that fail if the current step fails

    async def write_inventory(self, inventory: SlurmInventory) -> None:
        await store.write(self._shell, inventory)

    async def announced_inventory(self) -> SlurmInventory:
        return self.plan.announced()

    def interrupted_inventory(self) -> SlurmInventory:
        return self.inventory.with_changes(items=self._plan_with_results().announced().items)

    def settled_inventory(self) -> SlurmInventory:
        return self._plan_with_results().settled(self._live)

    async def apply_changes(self) -> None:
        if not self.plan.has_work:
            return
        try:
            self._live = await self._steps()
        except Failure as failure:
            for change in self._pending(self._in_progress):
                self.results.record(change, "failed")
            self.plan.findings.append(failure.finding)

    def _plan_with_results(self) -> SlurmPlan:
        plan = self.plan.working_copy()
        plan.revise(self.results.with_result)
        return plan

    def _pending(self, changes: Sequence[Change]) -> list[Change]:
        return list(filter(self.results.is_pending, changes))

    def _record_done(self, changes: Sequence[Change]) -> None:
        for change in changes:
            self.results.record(change, "done")

    async def _steps(self) -> Live:
        """Accounts come before the enforcement that needs them, and go after the partitions."""
        shell, plan = self._shell, self.plan
        await self._accounts([each for each in self._pending(plan.accounts) if each.action != "delete"])
        if due := self._pending(plan.scripts):
            self._in_progress = due
            texts = {each.key.name: plan.wanted.get(each.key, Item({})).values for each in due}
            await scripts.write_scripts(shell, texts)
            await reconfigure.distribute(shell)
            self._record_done(due)
        if plan.configuration.planned:
            self._in_progress = plan.configuration.changes
            await run_to_completion(self._reload())  # or a signal could leave slurmctld dead
        await self._accounts(removals(self._pending(plan.accounts)))
        live = await observe(shell, plan.wanted, plan.stored, await read_files(shell))
        done = {each.key for each in plan.configuration.changes if self.results.is_done(each)}
        for change in Configuration(plan.wanted, live, self._plan_with_results().settled(live)).changes:
            if change.key in done and change.action != "delete":
                shown = ", ".join(f"{each.label}={each.before}" for each in change.fields)
                plan.findings.append(
                    warning("slurm", f"{change.key} was set, and has {shown}", change.source)
                )
        return live

    async def _accounts(self, due: Sequence[Change]) -> None:
        if not due:
            return
        plan, cluster = self.plan, self.plan.live.controller.cluster
        assert plan.live.database
        self._in_progress = due
        complaints, left = dict[Key, str](), list(due)
        for _ in range(2):  # to add what exists in part ignores its attributes, so they are set next
            if left:
                complaints = await sacctmgr.write(self._shell, left, cluster, plan.live.database) | complaints
                after, keys = await sacctmgr.read_database(self._shell, cluster), {each.key for each in left}
                left = [each for each in account_changes(plan.wanted, after, plan.held) if each.key in keys]
                plan.unmade = {each.key for each in left if each.action == "create"}
        undone = {each.key for each in left}
        self._record_done([each for each in due if each.key not in undone])
        for change in self._pending(due):
            said = complaints.get(change.key, "it reads back otherwise")
            raise Failure("slurm-accounting", f"cannot {change.action} {change.key}: {said}", change.source)

    async def _reload(self) -> None:
        shell, plan, configuration = self._shell, self.plan, self.plan.configuration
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
                    self._in_progress = configuration.changes
        text = configuration.text()
        if text != plan.tried and (objection := await config_check.objection(shell, plan.live.files, text)):
            raise Failure("slurm-config", f"Slurm refuses the part that is not held back: {objection}")
        if not self.inventory.owed:  # or else the file in place was never loaded
            await reconfigure.keep_previous(shell, plan.live.files.text)
        self.inventory = self.inventory.with_changes(
            owed="restart" if configuration.restarts else "reconfigure"
        )
        await self.store(self.inventory)
        try:
            booted = plan.live.controller.booted
            await reconfigure.reload(shell, text, booted, restarts=configuration.restarts)
        except reconfigure.RolledBack:
            self.inventory = self.inventory.with_changes(owed=None)
            raise
        self.inventory = self.inventory.with_changes(owed=None, defaults="")
        self._record_done(configuration.planned)
        await self.store(self.with_history(self.inventory, "unfinished"))
