"""Plans the correction of drift while the newest commit is invalid.

None of the invalid commit's changes is applied. An object is corrected only if its manifest is still the one
that was last applied, which the digests in the inventory prove.
"""

from contextlib import suppress
from dataclasses import replace

from reconciler.core.errors import Failure
from reconciler.core.findings import errors_in
from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired
from reconciler.state.inventory import Inventory
from reconciler.targets.change_set import ChangeSet
from reconciler.targets.combined_plan import CombinedPlan, CombinedPlanner
from reconciler.targets.connected_targets import ConnectedTargets
from reconciler.targets.sync_overrides import Overrides


class DriftPlanner:
    """Plans syncs that only revert drift, for one application."""

    def __init__(
        self, targets: ConnectedTargets, loader: Loader, application: str, planner: CombinedPlanner
    ) -> None:
        self._targets = targets
        self._loader = loader
        self._application = application
        self._planner = planner
        self._synced: tuple[str | None, Desired | None] = None, None  # a commit and its rendered content

    async def plan(self, invalid: Desired | None, overrides: Overrides) -> CombinedPlan | None:
        """Return a plan that reverts drift, or None if nothing is to be reverted.

        `invalid` is what could be rendered of the invalid commit, or None if nothing could be read.
        """
        inventory = await self._targets.primary.read_inventory(self._application)
        if inventory is None or not self._loader.repository.may_be_origin(inventory.origin):
            return None
        if invalid and invalid.name != self._application:
            invalid = None
        desired = _still_declared(invalid, await self._render_synced(inventory), inventory)
        if desired is None:
            return None
        plan = await self._planner.plan(
            desired, Overrides(full=overrides.full, timeout=overrides.timeout, drift_only=True)
        )
        plan.parts = {name: part for name, part in plan.parts.items() if _is_only_drift(part.change_set())}
        return plan if plan.has_work else None

    async def _render_synced(self, inventory: Inventory) -> Desired | None:
        """Return the last commit that was synced, or None if this clone cannot render that commit."""
        if inventory.revision and self._synced[0] != inventory.revision:
            with suppress(Failure):
                synced = await self._loader.render_revision_in_thread(inventory.revision)
                is_usable = synced.name == self._application and not errors_in(synced.findings)
                self._synced = inventory.revision, synced if is_usable else None
        return self._synced[1] if self._synced[0] == inventory.revision else None


def with_corrections(blocked: ChangeSet, corrections: ChangeSet) -> ChangeSet:
    """Return the changes of a blocked commit, together with the results of correcting drift."""
    results = {(change.target, change.key): change for change in corrections.changes}
    changes = [results.pop((change.target, change.key), change) for change in blocked.changes]
    findings = dict.fromkeys([*blocked.findings, *corrections.findings])
    return replace(blocked, changes=[*changes, *results.values()], findings=list(findings))


def _still_declared(invalid: Desired | None, synced: Desired | None, inventory: Inventory) -> Desired | None:
    """Return the last synced revision, with the manifests that the invalid commit has, or may have."""
    base = synced or invalid
    if base is None:
        return None
    manifests = {manifest.key: manifest for manifest in (invalid or base).manifests}
    if invalid and synced:
        # An object that is missing has left git, unless an error hides the object.
        is_unreadable = bool(errors_in(invalid.revision.findings))
        broken_files = {finding.source.file for finding in errors_in(invalid.findings) if finding.source}
        for manifest in synced.manifests:
            if is_unreadable or manifest.source.file in broken_files:
                manifests.setdefault(manifest.key, manifest)
    revision = replace(
        base.revision, commit=inventory.revision, uncommitted=inventory.uncommitted, pinned_over=None
    )
    return replace(base, revision=revision, manifests=tuple(manifests.values()), findings=())


def _is_only_drift(change_set: ChangeSet) -> bool:
    changes = change_set.changes
    return bool(changes) and all(change.drift for change in changes) and not change_set.blocking_errors
