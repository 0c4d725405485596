"""Warns about an active suspension or rollback, and ends a rollback when the branch gets a new commit."""

from reconciler.core.findings import Finding, warning
from reconciler.desired.model import Desired, revision_name
from reconciler.state.controls import Controls, RollbackPin, Suspension
from reconciler.targets.connected_targets import ConnectedTargets

SUSPENDED = "sync is suspended"


def suspension_warning(suspension: Suspension) -> Finding:
    """Return the warning that sync is suspended."""
    return warning(
        "suspended",
        f"{SUSPENDED} ({suspension.reason}); to learn how to resume, run: reconciler resume --help",
    )


def control_warnings(desired: Desired, suspension: Suspension | None) -> list[Finding]:
    """Return one warning if sync is suspended, and one warning if a rollback is in effect."""
    warnings = [suspension_warning(suspension)] if suspension else []
    revision = desired.revision
    if revision.pinned_over:
        pinned = revision_name(revision.commit, uncommitted=False)
        head = revision_name(revision.pinned_over, uncommitted=False)
        message = (
            f"a rollback is in effect, so {pinned} is synced instead of {head} "
            "until the branch gets a new commit; "
            "to end the rollback now, run: reconciler rollback --clear"
        )
        warnings.append(warning("rollback", message))
    return warnings


async def update_rollback_pin(targets: ConnectedTargets, desired: Desired, pin: RollbackPin | None) -> None:
    """Update `pin`, the stored record of a rollback, so that the rollback ends at the next commit.

    If the rollback is new, record the current commit of the branch in `pin`. If the branch has received
    another commit since the rollback began, remove `pin`, which ends the rollback.
    """
    head = desired.revision.pinned_over
    if pin is None or (head and not pin.open):
        return
    new_pin = pin.with_changes(over=tuple(dict.fromkeys((*pin.over, head))), open=False) if head else None

    def replace_pin(controls: Controls) -> Controls:
        is_unchanged = controls.pins.get(desired.name) == pin
        return controls.with_pin(desired.name, new_pin) if is_unchanged else controls

    await targets.change_controls(replace_pin)
