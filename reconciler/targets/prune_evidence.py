"""Decides whether a revision is evidence that the objects that it does not declare should be deleted.

A revision is evidence if it is committed, comes from a checkout that is at rest, and follows the commit that
was synced before. A revision that is not evidence is still applied, so the inventory then keeps the commit
that later revisions have to follow.
"""

from typing import NamedTuple

from reconciler.core.concurrency import in_thread
from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired, Revision
from reconciler.desired.source.lineage import Lineage, Relation
from reconciler.desired.source.repository import Repository
from reconciler.state.inventory import Inventory
from reconciler.targets.sync_overrides import Overrides

_UNCOMMITTED = "the working tree has uncommitted changes; commit them"
_LINEAGE_PROBLEMS = {
    Relation.BEHIND: "commit {commit} is older than the synced commit {synced}; "
    "update the checkout, or go back with `reconciler rollback`",
    Relation.DIVERGED: "commit {commit} does not include the synced commit {synced}; "
    "switch to the branch that has that commit, or merge that commit",
    Relation.UNKNOWN: "the clone lacks the history from the synced commit {synced} to commit {commit}; "
    "pull or fetch that history",
}


class PruneEvidence(NamedTuple):
    """Whether a sync of one revision may delete objects."""

    blocked_reason: str = ""  # empty if the sync may delete objects
    newest_revision: str | None = None  # to store as `Inventory.newest_revision`


async def check_prune_evidence(
    loader: Loader, desired: Desired, inventory: Inventory | None, overrides: Overrides
) -> PruneEvidence:
    """Return whether a sync of `desired` may delete objects. `inventory` is the stored inventory."""
    revision = desired.revision
    if overrides.prune_uncommitted:
        return PruneEvidence()
    if inventory and inventory.origin.repository != revision.origin.repository:
        inventory = None  # the commits of another source say nothing about this one
    if revision.pinned_over:
        return _evidence(revision, "", inventory.newest_revision if inventory else None)
    synced = inventory.commits_to_follow if inventory else []
    problem = ""
    if revision.checkout and (operation := revision.checkout.operation):
        problem = f"{operation.problem}; {operation.remedy}"
    elif inventory and synced and revision.commit not in synced:
        problem = await in_thread(lambda: _history_problem(loader.repository, revision, inventory, synced))
    if problem:
        return _evidence(revision, problem, synced[0] if synced else None)
    loader.repository.remember_branch(revision)
    return _evidence(revision, _UNCOMMITTED if revision.uncommitted else "", None)


async def follows_held_back(loader: Loader, revision: Revision, inventory: Inventory) -> bool:
    """Return whether `revision` is or follows the commit that a sync window holds back, if there is one."""
    held_back = inventory.held_back.commit if inventory.held_back else None
    if held_back is None or held_back == revision.commit:
        return True
    if inventory.origin.repository != revision.origin.repository:
        return True
    return not await in_thread(lambda: _history_problem(loader.repository, revision, inventory, [held_back]))


def _evidence(revision: Revision, problem: str, newest: str | None) -> PruneEvidence:
    reason = (
        f"nothing is deleted while {problem}, or give --prune to delete objects anyway" if problem else ""
    )
    return PruneEvidence(reason, None if newest == revision.commit else newest)


def _history_problem(
    repository: Repository, revision: Revision, inventory: Inventory, synced: list[str]
) -> str:
    """Return why `revision` does not follow any of the `synced` commits, or an empty string if it does."""
    if revision.commit is None:
        return _UNCOMMITTED
    lineage = repository.lineage(revision.commit, revision.checkout)
    if lineage is None:
        return ""
    relations = {commit: _relation(lineage, revision.commit, commit, inventory) for commit in synced}
    followed = next((commit for commit in synced if relations[commit] is Relation.FOLLOWS), None)
    if followed is None:
        return _LINEAGE_PROBLEMS[relations[synced[0]]].format(
            commit=revision.commit[:7], synced=synced[0][:7]
        )
    if revision.checkout is None:
        return ""
    synced_branch = repository.synced_branch
    if not synced_branch and inventory.newest_revision:  # the switch came before a restart
        synced_branch = lineage.branch_left_behind(followed)
    branch = revision.checkout.branch
    if not synced_branch or branch == synced_branch:
        return ""
    state = f"on branch {branch}" if branch else "detached"
    return f"the checkout is {state}, not on the synced branch {synced_branch}; switch back"


def _relation(lineage: Lineage, commit: str, synced: str, inventory: Inventory) -> Relation:
    """Return how `commit` relates to `synced`. If the clone lacks the history, use the sync history too."""
    relation = lineage.relation_to(synced)
    if relation is not Relation.UNKNOWN:
        return relation
    first_synced_at: dict[str | None, float] = {}
    for entry in inventory.history:
        first_synced_at.setdefault(entry.revision, entry.at)
        first_synced_at.setdefault(entry.pinned_over, entry.at)
    if inventory.held_back:
        first_synced_at.setdefault(inventory.held_back.commit, inventory.held_back.since)
    synced_at = first_synced_at.get(synced, inventory.synced_at)
    if synced_at is None:
        return relation
    force_pushed_at = lineage.force_pushed_at()
    if force_pushed_at and force_pushed_at >= int(synced_at):  # git records whole seconds
        return Relation.FOLLOWS
    shallow_since = lineage.shallow_since()
    if shallow_since is None:
        return relation
    is_synced_before = first_synced_at.get(commit, synced_at) < synced_at
    # A commit that was made before that sync may still be the newer one, if it was pushed later.
    if (shallow_since > synced_at and not is_synced_before) or lineage.is_at_remote_tip(synced):
        return Relation.FOLLOWS
    return Relation.BEHIND if is_synced_before else relation
