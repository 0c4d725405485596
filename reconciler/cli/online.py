"""`sync`, `run` and `status`. Each imports the cluster's client itself, since that is slow."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypeVar

from typer import Option

from reconciler.cli import logs, terminal
from reconciler.cli import options as o
from reconciler.cli.offline import loader_for
from reconciler.core.errors import Failure
from reconciler.core.findings import errors_in
from reconciler.daemon.settings import LISTEN, Settings
from reconciler.desired.loader import Loader, check_targets
from reconciler.desired.model import Desired
from reconciler.desired.source import git_credentials
from reconciler.forges.address import TOKEN, address_of
from reconciler.report.status import status_json, status_text
from reconciler.report.sync import sync_text
from reconciler.targets.outcome import Outcome
from reconciler.targets.overrides import Overrides
from reconciler.targets.slurm.site_file import read_site
from reconciler.targets.slurm.site_settings import Site, names_kubernetes

if TYPE_CHECKING:
    from reconciler.kube.client import Client
    from reconciler.targets.selection import Targets

T = TypeVar("T")


def with_cluster(kubeconfig: str | None, context: str | None, work: Callable[["Client"], Awaitable[T]]) -> T:
    from reconciler.kube.client import Client

    async def connected() -> T:
        async with Client.connect(kubeconfig, context) as client:
            return await work(client)

    return terminal.run(connected())


class Where(NamedTuple):
    """What the command line says about the targets."""

    kubeconfig: str | None
    context: str | None
    slurm: str | None
    adopt: bool = False

    def site(self, loader: Loader | None) -> Site | None:
        return (
            None
            if self.slurm is None
            else read_site(self.slurm, loader.repository.folder if loader else None)
        )

    def reach(
        self,
        work: Callable[["Targets"], Awaitable[T]],
        loader: Loader | None = None,
        desired: Desired | None = None,
    ) -> T:
        site = self.site(loader)
        if desired:
            check_targets(desired, has_slurm=site is not None)
        from reconciler.targets.selection import Targets

        async def connected() -> T:
            async with Targets.connect(
                self.kubeconfig, self.context, site, desired, adopt=self.adopt
            ) as targets:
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
            Where(kubeconfig, context, slurm, adopt).reach(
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
        where = Where(kubeconfig, context, slurm, adopt)
        try:
            where.reach(
                lambda targets: Loop(targets, loader, overrides, settings).run(),
                loader,
                # Where Kubernetes is sure to take part, its fault handling need not wait for git.
                None if names_kubernetes(kubeconfig, context, where.site(loader)) else _first_look(loader),
            )
        except Failure as failure:
            if failure.finding.rule == "kubeconfig" and (desired := _first_look(loader)):
                check_targets(desired, has_slurm=slurm is not None)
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
        from reconciler.commands.status import gather

        found = Where(kubeconfig, context, slurm).reach(lambda targets: gather(targets, name))
        terminal.answer(output, status_json(found), status_text(found, terminal.out.width), found.findings)
