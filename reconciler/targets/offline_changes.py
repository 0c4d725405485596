"""The changes between two revisions, on every target. No cluster is contacted."""

from reconciler.core.changes import Change
from reconciler.desired.model import Desired
from reconciler.targets.pools_and_policies import declaration_changes
from reconciler.targets.selection import TARGETS


def changes_between(base: Desired, desired: Desired) -> list[Change]:
    """Return what a sync of revision `desired` would change if all targets matched revision `base`."""
    changes = declaration_changes(desired, base.declarations)
    for target in TARGETS:
        changes += target.changes_between(base, desired)
    return changes
