"""The options and the output of `run`."""

import os
from contextlib import suppress
from typing import Annotated

from typer import Option

from reconciler.cli import logs, terminal
from reconciler.cli import options as o
from reconciler.daemon.settings import DEFAULT_LISTEN_ADDRESS, DaemonSettings
from reconciler.desired.source import git_credentials
from reconciler.forges.address import TOKEN_VARIABLE, address_of
from reconciler.targets.overrides import Overrides
from reconciler.targets.selection import TargetOptions, loader_for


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
            show_default=DEFAULT_LISTEN_ADDRESS,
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
        from reconciler.commands.run import run_daemon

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
            if git_credentials.read_secret(TOKEN_VARIABLE)
            else None
        )
        settings = DaemonSettings(o.seconds("--interval", interval), dry_run, webhook, listen, statuses)
        terminal.run(
            run_daemon(TargetOptions(kubeconfig, context, slurm, adopt), loader, overrides, settings)
        )
