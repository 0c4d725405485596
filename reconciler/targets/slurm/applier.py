"""Applies a plan to Slurm. After the first failure, nothing more is applied and nothing is pruned."""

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
from reconciler.targets.slurm.diff.configuration import ConfigurationDiff
from reconciler.targets.slurm.diff.item_changes import deletions
from reconciler.targets.slurm.items import Item
from reconciler.targets.slurm.live_state import LiveSlurm
from reconciler.targets.slurm.plan import SlurmPlan
from reconciler.targets.slurm.stored_formats import SlurmInventory


class SlurmApplier(Applier[SlurmPlan, SlurmInventory]):
    """Applies one plan to Slurm.

    The applier writes the accounts, the scripts and the managed file, and then makes slurmctld load the
    managed file.
    """

    def __init__(self, shell: Shell, plan: SlurmPlan) -> None:
        super().__init__(plan.working_copy())
        self._shell = shell
        self._live = plan.live
        self._in_progress: Sequence[Change] = ()  # the changes that fail if the current step fails

    async def write_inventory(self, inventory: SlurmInventory) -> None:
        await store.write(self._shell, inventory)

    async def write_ahead_inventory(self) -> SlurmInventory:
        return self.plan.announced()

    def interrupted_inventory(self) -> SlurmInventory:
        return self.inventory.with_changes(items=self._plan_with_results().announced().items)

    def settled_inventory(self) -> SlurmInventory:
        return self._plan_with_results().settled(self._live)

    async def apply_changes(self) -> None:
        if not self.plan.has_work:
            return
        try:
            self._live = await self._apply_in_order()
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

    async def _apply_in_order(self) -> LiveSlurm:
        """Apply all pending changes, and return the state of Slurm afterwards.

        Accounts and QOS are created first, because settings and partitions can need them. For the same
        reason, accounts and QOS are deleted last.
        """
        shell, plan = self._shell, self.plan
        await self._apply_accounts(
            [change for change in self._pending(plan.accounts) if change.action != "delete"]
        )
        if pending := self._pending(plan.scripts):
            self._in_progress = pending
            texts = {change.key.name: plan.wanted.get(change.key, Item({})).values for change in pending}
            await scripts.write_scripts(shell, texts)
            await reconfigure.distribute(shell)
            self._record_done(pending)
        if plan.configuration.planned:
            self._in_progress = plan.configuration.changes
            # A signal must not interrupt this step, because that could leave slurmctld down.
            await run_to_completion(self._apply_configuration())
        await self._apply_accounts(deletions(self._pending(plan.accounts)))
        live = await observe(shell, plan.wanted, plan.stored, await read_files(shell))
        self._warn_about_different_values(live)
        return live

    def _warn_about_different_values(self, live: LiveSlurm) -> None:
        """Add a warning for each setting or partition that was applied but still differs from git."""
        plan = self.plan
        done = {change.key for change in plan.configuration.changes if self.results.is_done(change)}
        for change in ConfigurationDiff(plan.wanted, live, self._plan_with_results().settled(live)).changes:
            if change.key in done and change.action != "delete":
                values = ", ".join(f"{field.label}={field.before}" for field in change.fields)
                message = f"{change.key} was applied, but Slurm reports {values}, which differs from git"
                plan.findings.append(warning("slurm", message, change.source))

    async def _apply_accounts(self, changes: Sequence[Change]) -> None:
        """Apply changes to QOS, accounts and users. Raise a `Failure` if a change has no effect."""
        if not changes:
            return
        plan = self.plan
        cluster = plan.live.controller.cluster
        assert plan.live.database
        self._in_progress = changes
        errors: dict[Key, str] = {}
        remaining = list(changes)
        # If an item exists in part, `sacctmgr add` ignores its attributes. The second round sets them.
        for _ in range(2):
            if remaining:
                errors = await sacctmgr.write(self._shell, remaining, cluster, plan.live.database) | errors
                database = await sacctmgr.read_database(self._shell, cluster)
                attempted = {change.key for change in remaining}
                differences = account_changes(plan.wanted, database, plan.inventory_items)
                remaining = [change for change in differences if change.key in attempted]
                plan.failed_creations = {change.key for change in remaining if change.action == "create"}
        failed = {change.key for change in remaining}
        self._record_done([change for change in changes if change.key not in failed])
        for change in self._pending(changes):
            cause = errors.get(change.key, "sacctmgr reported no error, but the change had no effect")
            raise Failure("slurm-accounting", f"cannot {change.action} {change.key}: {cause}", change.source)

    async def _apply_configuration(self) -> None:
        """Replace the managed file, and make slurmctld load the new file."""
        shell, plan = self._shell, self.plan
        configuration = plan.configuration
        if await read_files(shell) != plan.live.files:
            raise Failure(
                "slurm", "slurm.conf or a file that it includes changed during the sync; sync again"
            )
        for deletion in deletions(configuration.planned):
            if deletion.key.name in plan.live.controller.partitions:
                await self._delete_partition(deletion)
        text = configuration.file_text()
        if text != plan.checked_text and (
            problem := await config_check.find_config_error(shell, plan.live.files, text)
        ):
            message = f"some changes were skipped, and Slurm rejects the resulting configuration: {problem}"
            raise Failure("slurm-config", message)
        if not self.inventory.owed:  # if a reload is pending, the current file was never loaded
            await reconfigure.save_previous(shell, plan.live.files.text)
        restarts = configuration.requires_restart
        self.inventory = self.inventory.with_changes(owed="restart" if restarts else "reconfigure")
        await self.store(self.inventory)
        try:
            await reconfigure.reload(shell, text, plan.live.controller, restarts=restarts)
        except reconfigure.RolledBack:
            self.inventory = self.inventory.with_changes(owed=None)
            raise
        self.inventory = self.inventory.with_changes(owed=None, defaults="")
        self._record_done(configuration.planned)
        await self.store(self.with_history(self.inventory, "unfinished"))

    async def _delete_partition(self, deletion: Change) -> None:
        """Delete a partition from slurmctld. If the partition has a job, only drain the partition.

        A job might have been submitted after planning. Deleting the partition by reloading the configuration
        would kill that job. `scontrol delete` is used instead, because that command fails if there is a job.
        """
        name = shlex.quote(f"PartitionName={deletion.key.name}")
        [result] = await self._shell.run(f"scontrol update {name} State=DRAIN && scontrol delete {name}")
        if result.code and "in use" not in result.error_text:
            raise Failure("slurm", f"cannot delete {deletion.key}: {result.error_text}")
        if result.code:
            self.plan.configuration.drain_instead(deletion, "a job")
            self._in_progress = self.plan.configuration.changes
