"""Marks the deletions that wait for something in the cluster, so that the sync loop checks them again."""

from reconciler.core.changes import Change
from reconciler.targets.change_set import ChangeSet

TERMINATING = "terminating"  # the rule of the warning about a deletion that is taking its normal course


class DeferredDeletion(Change):
    """A skipped deletion that needs no commit and no flag to go on, only a change in the cluster."""

    @classmethod
    def of(cls, deletion: Change, reason: str) -> "DeferredDeletion":
        return cls(**vars(deletion.skipped(reason)))


def has_deferred_deletions(planned: ChangeSet) -> bool:
    """Return whether a plan has a deletion that waits for a user to go, or for an object to terminate."""
    return any(isinstance(change, DeferredDeletion) for change in planned.changes) or any(
        finding.rule == TERMINATING for finding in planned.findings
    )
