"""The targets that one command is connected to."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from reconciler.core.changes import KUBERNETES
from reconciler.core.errors import Failure, finding_of
from reconciler.core.findings import Finding, error
from reconciler.core.wording import suggestion
from reconciler.kube.client import Client
from reconciler.state.controls import Controls
from reconciler.targets.kubernetes.connection import KubernetesConnection
from reconciler.targets.target import Connection, Target

_OUTAGE_SECONDS = 30


@dataclass(frozen=True)
class ConnectedTargets:
    """The connections of one command, one for each selected target.

    If Kubernetes is selected, its connection is the first one.
    """

    connections: tuple[Connection[Any], ...]

    @property
    def primary(self) -> Connection[Any]:
        """The connection to the primary target, which is the first of the selected targets.

        The primary target provides the sync lock and the inventory that commands show.
        """
        return self.connections[0]

    @property
    def selected(self) -> list[Target]:
        return [connection.target for connection in self.connections]

    @property
    def client(self) -> Client | None:
        """The Kubernetes client, or None if the command is not connected to Kubernetes.

        Kubernetes is the only target that reports the health of chips.
        """
        return self.primary.client if isinstance(self.primary, KubernetesConnection) else None

    @asynccontextmanager
    async def for_another_event_loop(self) -> AsyncIterator["ConnectedTargets"]:
        """Yield connections to the same targets, for use in the event loop of another thread."""
        async with AsyncExitStack() as stack:
            connections = [
                await stack.enter_async_context(connection.for_another_event_loop())
                for connection in self.connections
            ]
            yield ConnectedTargets(tuple(connections))

    async def applications(self, only: str | None = None) -> list[str]:
        """Return the names of all synced applications.

        If the argument `only` is given, return just that name. Raise a `Failure` if no application with that
        name has been synced.
        """
        names = await self.primary.applications()
        if only is not None and only not in names:
            raise Failure("name", f"no application named {only} has been synced; {suggestion(only, names)}")
        return [only] if only else names

    async def read_controls(self) -> Controls:
        """Read the controls of all targets, and return the merged controls.

        Merging keeps a suspension in effect when another target is added.
        """
        return _merge([await connection.read_controls() for connection in self.connections])

    async def change_controls(self, change: Callable[[Any], Any]) -> tuple[Controls, Controls]:
        """Apply the function `change` to the controls, on every target that stores controls.

        Return the merged controls before and after the change.
        """
        results = [await connection.change_controls(change) for connection in self.connections]
        before, after = zip(*filter(None, results), strict=True)
        return _merge(list(before)), _merge(list(after))

    async def restore_state(self, application: str) -> list[Finding]:
        """Write the stored documents that a target has lost, and return an error for each failure."""
        findings: list[Finding] = []
        for connection in self.connections:
            async with reporting_outage(
                connection, "cannot restore the state on {target}: {cause}", findings
            ):
                await connection.restore_state(application)
        return findings


@asynccontextmanager
async def reporting_outage(
    connection: Connection[Any], template: str, findings: list[Finding]
) -> AsyncIterator[None]:
    """Add an error to `findings` if the block fails or hangs, so that the caller can go on to other targets.

    `template` is the error's message, with the fields `target` and `cause`.
    """
    # Each request to Kubernetes has a short timeout of its own.
    limit = None if connection.target.name == KUBERNETES else _OUTAGE_SECONDS
    try:
        async with asyncio.timeout(limit):
            yield
        return
    except TimeoutError:
        cause = error("unreachable", f"{connection} did not respond within {limit}s")
    except (Failure, OSError) as failure:
        cause = finding_of(failure)
        if cause.rule == "usage":
            raise
    findings.append(error(cause.rule, template.format(target=connection.target.title, cause=cause)))


def _merge(all_controls: list[Controls]) -> Controls:
    """Merge the controls of several targets into one.

    If several targets have an entry for the same application, the first entry in the list is used.
    """
    return Controls(
        suspended={name: value for part in reversed(all_controls) for name, value in part.suspended.items()},
        pins={name: pin for part in reversed(all_controls) for name, pin in part.pins.items()},
        actions={at: action for part in all_controls for at, action in part.actions.items()},
    )
