"""The `history` command: lists the past syncs of each application, and who suspended or rolled back."""

from reconciler.core.errors import Failure
from reconciler.core.findings import warning
from reconciler.report.history import ApplicationHistory, History
from reconciler.state.controls import ALL_APPLICATIONS, OperatorAction
from reconciler.targets.connected_targets import ConnectedTargets


async def read_history(targets: ConnectedTargets, only: str | None) -> History:
    """Return the past syncs of every application on every target, and the operators' actions.

    If `only` is given, return only what concerns the application with that name.
    """
    await targets.applications(only)  # fails if there is no such application
    histories = []
    actions: list[OperatorAction] = []
    findings = []
    for connection in targets.connections:
        for application in [only] if only else await connection.applications():
            if inventory := await connection.read_inventory(application):
                histories.append(ApplicationHistory(application, connection.target, inventory))
        try:
            actions += (await connection.read_controls()).actions.values()
        except Failure as failure:  # the syncs are in another document, and are still useful
            findings.append(warning("history", f"suspensions and rollbacks are not listed: {failure}"))
    relevant = [
        action
        for action in actions
        if only is None or action.faults or {only, ALL_APPLICATIONS}.intersection(action.applications)
    ]
    return History(histories, sorted(relevant, key=lambda action: action.at), findings)
