"""The `history` command: lists the past syncs of each application."""

from reconciler.report.history import ApplicationHistory
from reconciler.targets.connected_targets import ConnectedTargets


async def read_histories(targets: ConnectedTargets, only: str | None) -> list[ApplicationHistory]:
    """Return the past syncs of every application, with one entry for each application and target.

    If `only` is given, return only the syncs of the application with that name.
    """
    await targets.applications(only)  # fails if there is no such application
    histories = []
    for connection in targets.connections:
        for application in [only] if only else await connection.applications():
            if inventory := await connection.read_inventory(application):
                histories.append(ApplicationHistory(application, connection.target, inventory.history))
    return histories
