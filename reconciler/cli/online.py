"""`sync`, `run` and `status`. Each imports the cluster's client itself, since that is slow."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Option

from reconciler.cli import logs, terminal
from reconciler.cli import options as o
from reconciler.cli.offline import loader_for
from reconciler.core.errors import Failure
from reconciler.core.findings import errors_in
from reconciler.daemon.settings import LISTEN, Settings
from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired
from reconciler.desired.source import git_credentials
from reconciler.forges.address import TOKEN, address_of
from reconciler.report.status import status_json, status_text
from reconciler.report.sync import sync_text
from reconciler.targets.outcome import Outcome
from reconciler.targets.overrides import Overrides
from reconciler.targets.selection import TargetOptions

if TYPE_CHECKING:
    from reconciler.kube.client import Client
    from reconciler.targets.connected import ConnectedTargets

T = TypeVar("T")


def with_cluster(kubeconfig: str | None, context: str | None, work: Callable[["Client"], Awaitable[T]]) -> T:
    from reconciler.kube.client import Client

    async def connected() -> T:
        async with Client.connect(kubeconfig, context) as client:
            return await work(client)

    return terminal.run(connected())


def with_targets(
    options: TargetOptions,
    work: Callable[["ConnectedTargets"], Awaitable[T]],
    loader: Loader | None = None,
    desired: Desired | None = None,
) -> T:
    """Connect to the targets that the options select, and run `work` with them."""

    async def connected() -> T:
        async with options.connect(loader, desired) as targets:
            return await work(targets)

    return terminal.run(connected())


def sync(
    repo: o.Repo = ".",
    rev: o.Rev = None,
    paths: o.Paths = None,
    config: o.ConfigFile = None,
    name: o.Name = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    slurm: o.Slurm = None,
    output: o.Output = o.Format.TEXT,
    full: o.Full = False,
    wait: o.Wait = False,
    timeout: o.Timeout = "5m",
    adopt: o.Adopt = False,
    prune: o.Prune = False,
    allow_empty: o.AllowEmpty = False,
    allow_mass_prune: o.AllowMassPrune = False,
    allow_restart: o.AllowRestart = False,
) -> None:
    """Apply, prune, and move faulted replicas, once. Exits 1 if something had to be left."""
    outcome = Outcome()
    with terminal.collecting(outcome):
        from reconciler.commands import sync as once

        overrides = Overrides(
            adopt, prune, allow_empty, allow_mass_prune, full, o.seconds("--timeout", timeout), allow_restart
        )
        loader = loader_for(repo, rev, paths, config, name, allow_empty)
        outcome.describe(desired := loader.load())
        if not outcome.failed:
            with_targets(
                TargetOptions(kubeconfig, context, slurm, adopt),
                lambda targets: once.sync(targets, loader, desired, overrides, outcome, wait=wait),
                loader,
                desired,
            )
    terminal.finish(outcome, output, sync_text(outcome), different=outcome.unfinished)


def run(
    repo: o.Repo = ".",
    rev: o.Rev = None,
    paths: o.Paths = None,
    config: o.ConfigFile = None,
    name: o.Name = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    slurm: o.Slurm = None,
    interval: o.Interval = "30s",
    dry_run: o.DryRun = False,
    webhook: o.Webhook = None,
    listen: Annotated[
        str | None,
        Option(
            envvar="RECONCILER_LISTEN",
            help="Where to serve the status page, probes, metrics and webhooks.",
            show_default=LISTEN,
        ),
    ] = None,
    log_format: Annotated[
        o.Format, Option(envvar="RECONCILER_LOG_FORMAT", help="How to write the log.")
    ] = o.Format.TEXT,
    forge: o.ForgeKind = None,
    forge_url: o.ForgeUrl = None,
    timeout: o.Timeout = "5m",
    adopt: o.Adopt = False,
    prune: o.Prune = False,
    allow_empty: o.AllowEmpty = False,
    allow_mass_prune: o.AllowMassPrune = False,
    allow_restart: o.AllowRestart = False,
) -> None:
    """Keep the cluster in sync and its replicas off faulted chips, until stopped."""
    with logs.written_as(log_format), suppress(terminal.Interrupted, KeyboardInterrupt):
        from reconciler.daemon.main import Loop

        overrides = Overrides(
            adopt,
            prune,
            allow_empty,
            allow_mass_prune,
            timeout=o.seconds("--timeout", timeout),
            allow_restart=allow_restart,
        )
        loader = loader_for(repo, rev, paths, config, name, allow_empty)
        # A token that is there for some other program is not taken for a wish.
        statuses = (
            address_of(forge or webhook, forge_url, loader.repository.remote(), os.environ)
            if git_credentials.secret(TOKEN)
            else None
        )
        settings = Settings(o.seconds("--interval", interval), dry_run, webhook, listen, statuses)
        where = TargetOptions(kubeconfig, context, slurm, adopt)
        try:
            with_targets(
                where,
                lambda targets: Loop(targets, loader, overrides, settings).run(),
                loader,
                # Where Kubernetes is sure to take part, its fault handling need not wait for git.
                None if where.always_selects_kubernetes(loader) else _first_look(loader),
            )
        except Failure as failure:
            if failure.finding.rule == "kubeconfig" and (desired := _first_look(loader)):
                where.check(desired)
            raise


def _first_look(loader: Loader) -> Desired | None:
    """If git fails, what Slurm has stored tells whether Kubernetes is needed."""
    with suppress(Failure, OSError):
        return None if errors_in((desired := loader.load()).findings) else desired
    return None


def status(
    name: o.Name = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    slurm: o.Slurm = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show what is synced, every chip's health and tenant, and the latest moves; or Slurm's queue."""
    with terminal.reporting_failure(output):
        from reconciler.commands.status import read_status

        found = with_targets(
            TargetOptions(kubeconfig, context, slurm), lambda targets: read_status(targets, name)
        )
        terminal.answer(output, status_json(found), status_text(found, terminal.out.width), found.findings)
