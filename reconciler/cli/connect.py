"""Connects to a cluster, and runs the asynchronous part of a command."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import typer

from reconciler.cli import terminal
from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired
from reconciler.targets.selection import TargetOptions

if TYPE_CHECKING:
    from reconciler.kube.client import Client
    from reconciler.targets.connected_targets import ConnectedTargets

T = TypeVar("T")


def with_cluster(kubeconfig: str | None, context: str | None, work: Callable[["Client"], Awaitable[T]]) -> T:
    """Connect to Kubernetes, call the async function `work` with the client, and return the result."""
    from reconciler.kube.client import Client

    async def connected() -> T:
        async with Client.connect(kubeconfig, context) as client:
            return await work(client)

    return terminal.run(connected())


def chip_targets(
    invocation: typer.Context, kubeconfig: str | None, context: str | None, slurm: str | None
) -> TargetOptions:
    """Return the targets of `hold`, `release` or `explain`.

    RECONCILER_SLURM only adds Slurm to these commands: an exported variable must not leave a held chip in
    service in Kubernetes.
    """
    source = invocation.get_parameter_source("slurm")
    is_exported = source is not None and source.name == "ENVIRONMENT"
    return TargetOptions(kubeconfig, context, slurm, includes_default_cluster=is_exported)


def with_targets(
    options: TargetOptions,
    work: Callable[["ConnectedTargets"], Awaitable[T]],
    loader: Loader | None = None,
    desired: Desired | None = None,
) -> T:
    """Connect to the selected targets, await `work(targets)`, and return the result."""

    async def connected() -> T:
        async with options.connect(loader, desired) as targets:
            return await work(targets)

    return terminal.run(connected())
