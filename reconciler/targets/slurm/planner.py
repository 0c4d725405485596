"""Plans a sync of Slurm.

Planning does not change Slurm. The planner writes only to a temporary folder on the Slurm controller, to test
the new configuration.
"""

from contextlib import suppress
from dataclasses import replace

from reconciler.core.changes import NO_PRUNING, Change
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, error, errors_in, warning
from reconciler.core.objects import Key
from reconciler.core.resources import NODES
from reconciler.core.wording import count, join_with_and
from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired
from reconciler.kube.client import Client
from reconciler.targets.kubernetes.diff import prune_guards
from reconciler.targets.pools_and_policies import declaration_changes
from reconciler.targets.prune_evidence import check_prune_evidence
from reconciler.targets.slurm import items
from reconciler.targets.slurm.controller import config_check, job_requests, sacctmgr, scripts, store
from reconciler.targets.slurm.controller.observer import observe
from reconciler.targets.slurm.controller.queries import read_files
from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.diff import live_items, pending_jobs, planned_work, preconditions
from reconciler.targets.slurm.diff.accounts import (
    account_changes,
    keep_default_accounts,
    skip_deletions_in_use,
)
from reconciler.targets.slurm.diff.configuration import ConfigurationDiff
from reconciler.targets.slurm.diff.item_changes import deletions, diff_values, item_change
from reconciler.targets.slurm.formats.conf_file import ConfFiles
from reconciler.targets.slurm.items import Item, Items, slurm_of
from reconciler.targets.slurm.plan import SlurmPlan
from reconciler.targets.slurm.stored_formats import SlurmInventory
from reconciler.targets.source_check import check_source
from reconciler.targets.sync_overrides import Overrides

_MAX_NAMES_IN_MESSAGE = 5
_EARLIER_CHECKS_KEPT = 5


class SlurmPlanner:
    """Compares the live state of Slurm with a revision, and plans the changes that are safe to apply."""

    def __init__(self, shell: Shell, loader: Loader, kubernetes: Client | None) -> None:
        self._loader = loader
        self._shell = shell
        self._kubernetes = kubernetes
        # The configurations that passed the check, so that `run` does not check a deferred change in every
        # pass. Each is the digest of the other files, and the text of the managed file.
        self._passed_checks: set[tuple[str, str]] = set()

    async def close(self) -> None:
        """Do nothing, because this planner keeps no connection or watch open."""

    async def plan(
        self, desired: Desired, overrides: Overrides, *, preview: bool = False
    ) -> SlurmPlan | None:
        """Return the plan that would make Slurm match the revision.

        Return None if the application declares no SlurmCluster and has never synced one.
        """
        stored = await store.read(self._shell, SlurmInventory)
        if slurm_of(desired) is None and not (stored and stored.is_of(desired.name, desired.revision.origin)):
            return None
        refusal = _refusal(desired, overrides, stored)
        if refusal and not (preview and refusal.finding.rule == "other-source"):
            raise refusal
        files = await read_files(self._shell)
        wanted = self._wanted_items(desired, files)
        live = await observe(self._shell, wanted, stored, files)
        if live.database:
            entries = {entry.key: entry for entry in stored.items} if stored else {}
            wanted = keep_default_accounts(wanted, live.database, entries)
        plan = SlurmPlan(
            desired,
            wanted,
            live,
            stored,
            self._kubernetes is not None,
            ConfigurationDiff(wanted, live, stored),
        )
        if refusal:
            plan.findings.append(warning("other-source", f"sync would refuse: {refusal}"))
        plan.findings += preconditions.find_errors(wanted, live)
        plan.findings += await self._check_planned_work(plan)
        evidence = await check_prune_evidence(self._loader, desired, stored, overrides)
        prune_limits = prune_guards.PruneLimits(evidence.blocked_reason, overrides.allow_mass_prune)
        plan.newest_revision = evidence.newest_revision
        _add_changes(plan)
        _skip_unsafe_changes(plan, overrides, prune_limits, can_restart=self._shell.site.restart is not None)
        _mark_drift(plan)
        _add_declaration_changes(plan, prune_limits)
        if stored is None and not overrides.adopt and (undeclared := plan.configuration.undeclared):
            names = undeclared[:_MAX_NAMES_IN_MESSAGE]
            if len(undeclared) > len(names):
                names.append(f"{len(undeclared) - len(names)} more")
            message = (
                f"the first sync would remove {join_with_and(names)} from {files.path}; "
                "to keep these entries, declare them in git or move them to slurm.conf; "
                "to let the sync remove them, use --adopt"
            )
            plan.findings.append(error("other-owner", message))
        if plan.configuration.planned and not errors_in(plan.findings):
            plan.findings += preconditions.missing_qos_errors(wanted, live, plan.configuration.file_text())
        if not errors_in(plan.findings):
            await self._check_on_controller(plan)
            await self._check_pending_jobs(plan)
        return plan

    async def _check_planned_work(self, plan: SlurmPlan) -> list[Finding]:
        """Return a finding for the plans and burn-in tests whose Jobs have no Kubernetes node to run on."""
        if self._kubernetes is None:
            return list(planned_work.errors_without_kubernetes(plan.desired))
        shared = planned_work.nodes_of_plans(plan.desired, plan.live.controller)
        if not any(shared.values()):
            return []
        joined = {Key.of(body).name async for page, _ in self._kubernetes.pages(NODES) for body in page}
        return list(planned_work.missing_node_findings(plan.desired, shared, joined))

    def _wanted_items(self, desired: Desired, files: ConfFiles) -> Items:
        """Return the settings, partitions, scripts and accounts that this Slurm cluster should have.

        The result is what the revision declares, with two adjustments. The settings `Prolog` and `Epilog` get
        the paths of the scripts on this Slurm controller. If git names no default partition, a default
        partition in slurm.conf stays the default.
        """
        slurm = slurm_of(desired)
        if slurm is None:
            return {}
        wanted = dict(slurm.items)
        has_other_default = not slurm.sets_default_partition and live_items.unmanaged_default_partition(files)
        for key, item in wanted.items():
            if key.kind == items.SETTING and key.name in items.PHASES:
                wanted[key] = replace(
                    item, values={items.VALUE: self._shell.site.in_folder(key.name.lower())}
                )
            elif key.kind == items.PARTITION and has_other_default:
                wanted[key] = replace(item, values={**item.values, "Default": "NO"})
        return wanted

    async def _check_pending_jobs(self, plan: SlurmPlan) -> None:
        """Add a warning to the plan if its changes would prevent pending jobs from ever starting."""
        live, controller = plan.live, plan.live.controller
        if not pending_jobs.could_affect_jobs(plan.changes, live):
            return
        try:
            requests = await job_requests.read_job_requests(self._shell, controller)
            nodes = await job_requests.read_node_resources(self._shell)
        except Failure as failure:
            plan.findings.append(warning(pending_jobs.RULE, f"the pending jobs were not checked: {failure}"))
            return
        if controller.has_database and live.database is None:
            with suppress(Failure):  # a QOS can exempt a job, but this plan must work while slurmdbd is down
                live = replace(live, database=await sacctmgr.read_database(self._shell, controller.cluster))
        plan.findings += pending_jobs.pending_job_warnings(plan.changes, live, plan.stored, requests, nodes)

    async def _check_on_controller(self, plan: SlurmPlan) -> None:
        """Add an error to the plan if bash rejects a script, or Slurm rejects the new managed file."""
        configuration = plan.configuration
        files = plan.live.files
        slurm = slurm_of(plan.desired)
        source = slurm.at() if slurm else None
        for change in plan.scripts:
            if change.key in plan.wanted:
                plan.findings += await scripts.syntax_errors(self._shell, plan.wanted[change.key])
        if configuration.planned and configuration.file_text() == plan.live.rejected:
            path = self._shell.site.with_host(self._shell.site.in_folder(store.REJECTED))
            message = (
                "an earlier sync applied this same configuration, and slurmctld stopped as a result; "
                f"change the configuration, or delete {path} to try the same configuration again"
            )
            plan.findings.append(error("slurm-rejected", message, source))
            return
        plan.checked_text = configuration.file_text()
        texts = []
        if configuration.changes:
            texts.append(configuration.file_text(include_skipped=True))
        if configuration.planned:
            texts.append(plan.checked_text)
        for text in texts:
            if (files.digest, text) in self._passed_checks:
                continue
            if problem := await config_check.find_config_error(self._shell, files, text):
                message = f"Slurm rejects this configuration: {problem}"
                plan.findings.append(error("slurm-config", message, source))
                return
            self._passed_checks = {*list(self._passed_checks)[:_EARLIER_CHECKS_KEPT], (files.digest, text)}


def _refusal(desired: Desired, overrides: Overrides, stored: SlurmInventory | None) -> Failure | None:
    """Return a `Failure` if the revision must not be synced to this Slurm cluster, or else None.

    For example, the sync is refused if another application manages the Slurm cluster.
    """
    if stored and stored.items and slurm_of(desired) is None and not overrides.allow_empty:
        message = (
            f"no SlurmCluster is declared, so {count(len(stored.items), 'item')} would be removed "
            "from Slurm (all the settings, partitions, scripts and accounts that were synced); "
            "use --allow-empty if you intend that"
        )
        return Failure("empty", message)
    if stored is None or overrides.adopt:
        return None
    if stored.name != desired.name:
        message = (
            f"this Slurm cluster belongs to the application {stored.name}; "
            f"use --name {stored.name}, or use --adopt to transfer the cluster to this application"
        )
        return Failure("other-source", message)
    try:
        check_source(desired, stored)
    except Failure as failure:
        return failure
    return None


def _add_changes(plan: SlurmPlan) -> None:
    """Add to the plan the changes to scripts, QOS, accounts and users."""
    entries = plan.inventory_items
    for phase in map(str.lower, items.PHASES):
        key = items.key(items.SCRIPTS, phase)
        if pairs := diff_values(plan.live.scripts.get(phase, {}), plan.wanted.get(key, Item({})).values):
            plan.scripts.append(item_change("update", key, plan.wanted.get(key), pairs))
        elif key in plan.wanted and key in entries and not entries[key].values:
            reason = "an earlier sync did not finish, so the scripts might not have been copied to the nodes"
            plan.scripts.append(item_change("update", key, plan.wanted[key], {}, reason))
    if plan.live.database:
        plan.accounts = account_changes(plan.wanted, plan.live.database, entries)


def _skip_unsafe_changes(
    plan: SlurmPlan, overrides: Overrides, prune_limits: prune_guards.PruneLimits, *, can_restart: bool
) -> None:
    """Mark as skipped the planned changes that are not allowed or not safe now.

    The changes that can be skipped are deletions, and changes that need slurmctld to be reconfigured or
    restarted.
    """
    if plan.desired.revision.config.prune:
        objects_before = plan.stored.objects_before if plan.stored else 0
        reason = prune_limits.blocked_reason(len(deletions(plan.changes)), objects_before)
    else:
        reason = NO_PRUNING
    if reason:
        plan.revise(lambda change: change.skipped(reason) if change.action == "delete" else change)

    needs_restart = "this change needs a restart of slurmctld"
    if not can_restart:
        restart_refusal = (
            f"{needs_restart}; set the `restart` command in the --slurm settings file, "
            "and use --allow-restart"
        )
    elif not overrides.allow_restart:
        restart_refusal = f"{needs_restart}; use --allow-restart"
    else:
        restart_refusal = ""
    plan.configuration.defer_unsafe_changes(restart_refusal)
    plan.accounts = skip_deletions_in_use(plan.accounts, plan.live, plan.configuration.file_text())


def _mark_drift(plan: SlurmPlan) -> None:
    """Mark each change in the plan as drift if git still declares the values that were last applied."""
    entries = plan.inventory_items

    def with_drift_flag(change: Change) -> Change:
        applied = entries[change.key].values if change.key in entries else None
        declared = plan.values_to_store(change.key) if change.key in plan.wanted else None
        return replace(change, drift=plan.stored is not None and applied == declared)

    plan.revise(with_drift_flag)


def _add_declaration_changes(plan: SlurmPlan, prune_limits: prune_guards.PruneLimits) -> None:
    """Add to the plan the changes to NodePools and policies.

    MaintenancePlans are left out, because only Kubernetes stores and runs them.
    """
    stored = plan.stored.declarations if plan.stored else {}
    changes = declaration_changes(plan.desired, stored, prune_limits.blocked_reason(0, 0))
    plan.declarations = [change for change in changes if change.key.kind != "MaintenancePlan"]
