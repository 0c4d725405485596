"""What a sync makes of the operator's suspensions and rollbacks."""

from reconciler.core.findings import Finding, warning
from reconciler.desired.model import Desired, revision_name
from reconciler.state.controls import RollbackPin, Suspension
from reconciler.targets.connected import ConnectedTargets

SUSPENDED = "sync is suspended"


def suspended(suspension: Suspension) -> Finding:
    return warning("suspended", f"{SUSPENDED} ({suspension.reason}); see: reconciler resume --help")


def notices(desired: Desired, suspension: Suspension | None) -> list[Finding]:
    found, revision = [suspended(suspension)] if suspension else [], desired.revision
    if revision.pinned_over:
        pinned, over = (revision_name(each, False) for each in (revision.commit, revision.pinned_over))
        ends = "until the branch moves, or: reconciler rollback --clear"
        found.append(warning("rollback", f"{pinned} is synced in place of {over}, {ends}"))
    return found


async def follow_branch(targets: ConnectedTargets, desired: Desired, pin: RollbackPin | None) -> None:
    """Records where the branch stands under a new pin, and drops one that the branch has left."""
    over = desired.revision.pinned_over
    if pin is None or (over and not pin.open):
        return
    after = pin.with_changes(over=tuple(dict.fromkeys((*pin.over, over))), open=False) if over else None

    await targets.change_controls(
        lambda held: held.with_pin(desired.name, after) if held.pins.get(desired.name) == pin else held,
    )
