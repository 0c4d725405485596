"""Records who suspended, resumed or rolled back, for `history`."""

import getpass
import os
import socket
import time
from collections.abc import Sequence

from reconciler.core.findings import Finding, warning
from reconciler.state.controls import ActionKind, OperatorAction
from reconciler.targets.connected_targets import ConnectedTargets, reporting_outage
from reconciler.targets.history import short_name
from reconciler.targets.kubernetes.user_identity import authenticated_user

_NOT_RECORDED = "the command took effect, but `history` will not list it: {cause}"


async def record_action(
    targets: ConnectedTargets,
    action: ActionKind,
    applications: Sequence[str],
    *,
    faults: bool = False,
    reason: str = "",
    revision: str | None = None,
) -> list[Finding]:
    """Store who has just performed `action`, on the primary target. Return a warning if that fails.

    `applications` are those whose sync is affected, and `faults` says whether fault handling is. If neither
    is, nothing is stored. Call this after the action itself, so that it can neither delay nor prevent it.
    """
    if not (applications or faults):
        return []
    failures: list[Finding] = []
    async with reporting_outage(targets.primary, _NOT_RECORDED, failures):
        user = await authenticated_user(targets.client) if targets.client else None
        entry = OperatorAction(
            at=time.time(),
            action=action,
            applications=tuple(applications),
            faults=faults,
            reason=reason,
            revision=revision,
            user=short_name(user or ""),
            local_user=short_name(_local_user()),
        )
        await targets.primary.change_controls(lambda controls: controls.with_action(entry))
    return [warning("history", failure.message) for failure in failures]


def _local_user() -> str:
    """Return the login name and the host. Under sudo, the name is that of the user who ran sudo."""
    try:
        name = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container may run with a user id that has no name
        name = f"uid {os.getuid()}"
    return f"{name}@{socket.gethostname()}"
