"""`sync`, `run` and `status`. Each imports the cluster's client itself, since that is slow."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Option

from reconciler.cli import logs, terminal
from reconciler.cli import options as o
from reconciler.cli.offline import loader_for
from reconciler.controller.settings import LISTEN, Settings
from reconciler.forge.address import TOKEN, address_of
from reconciler.report.outcome import sync_text
from reconciler.report.status import status_json, status_text
from reconciler.source import credentials
from reconciler.spec.outcome import Outcome
from reconciler.spec.overrides import Overrides

if TYPE_CHECKING:
    from reconciler.kube.client import Client

T = TypeVar("T")


def with_cluster(kubeconfig: str | None, context: str | None, work: Callable[["Client"], Awaitable[T]]) -> T:
    from reconciler.kube.client import Client

    async def connected() -> T:
        async with Client.connect(kubeconfig, context) as client:
            return await work(client)

    return terminal.run(connected())


def sync(
    repo: o.Repo = ".",
    rev: o.Rev = None,
    paths: o.Paths = None,
    config: o.ConfigFile = None,
    name: o.Name = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    output: o.Output = o.Format.TEXT,
    full: o.Full = False,
    wait: o.Wait = False,
    timeout: o.Timeout = "5m",
    adopt: o.Adopt = False,
    prune: o.Prune = False,
    allow_empty: o.AllowEmpty = False,
    allow_mass_prune: o.AllowMassPrune = False,
) -> None:
    """Apply, prune, and move faulted replicas, once. Exits 1 if something had to be left."""
    outcome = Outcome()
    with terminal.collecting(outcome):
        from reconciler.controller import once

        overrides = Overrides(
            adopt, prune, allow_empty, allow_mass_prune, full, o.seconds("--timeout", timeout)
        )
        loader = loader_for(repo, rev, paths, config, name, allow_empty)
        outcome.describe(desired := loader.load())
        if not outcome.failed:
            with_cluster(
                kubeconfig,
                context,
                lambda client: once.sync(client, loader, desired, overrides, outcome, wait=wait),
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
) -> None:
    """Keep the cluster in sync and its replicas off faulted chips, until stopped."""
    with logs.written_as(log_format), suppress(terminal.Interrupted, KeyboardInterrupt):
        from reconciler.controller.loop import Loop

        overrides = Overrides(
            adopt, prune, allow_empty, allow_mass_prune, timeout=o.seconds("--timeout", timeout)
        )
        loader = loader_for(repo, rev, paths, config, name, allow_empty)
        # A token that is there for some other program is not taken for a wish.
        statuses = (
            address_of(forge or webhook, forge_url, loader.repository.remote(), os.environ)
            if credentials.secret(TOKEN)
            else None
        )
        settings = Settings(o.seconds("--interval", interval), dry_run, webhook, listen, statuses)
        with_cluster(kubeconfig, context, lambda client: Loop(client, loader, overrides, settings).run())


def status(
    name: o.Name = None,
    kubeconfig: o.Kubeconfig = None,
    context: o.Context = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show what is synced, every chip's health and tenant, and the latest moves."""
    with terminal.reporting_failure(output):
        from reconciler.controller.status import gather

        found = with_cluster(kubeconfig, context, lambda client: gather(client, name))
        terminal.answer(output, status_json(found), status_text(found, terminal.out.width), found.findings)
