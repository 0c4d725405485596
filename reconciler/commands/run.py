"""The `run` command: connects to the targets and starts the daemon.

The daemon's code is in the package `reconciler.daemon`.
"""

from contextlib import suppress

from reconciler.core.errors import Failure
from reconciler.core.findings import errors_in
from reconciler.daemon.main import Daemon
from reconciler.daemon.settings import DaemonSettings
from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired
from reconciler.targets.selection import TargetOptions
from reconciler.targets.sync_overrides import Overrides


async def run_daemon(
    options: TargetOptions, loader: Loader, overrides: Overrides, settings: DaemonSettings
) -> None:
    """Run the daemon until it is cancelled."""
    try:
        # If Kubernetes is selected anyway, its fault handling does not have to wait for git.
        desired = None if options.always_selects_kubernetes(loader) else await _load_if_valid(loader)
        async with options.connect(loader, desired) as targets:
            await Daemon(targets, loader, overrides, settings).run()
    except Failure as failure:
        # The real mistake may be that the option for another target is missing.
        if failure.finding.rule == "kubeconfig" and (desired := await _load_if_valid(loader)):
            options.check(desired)
        raise


async def _load_if_valid(loader: Loader) -> Desired | None:
    """Load the repository's current revision, so that the caller can choose which targets to connect to.

    Return None if the revision is unreadable or invalid. The caller then chooses the targets from the state
    that earlier syncs stored.
    """
    with suppress(Failure, OSError):
        desired = await loader.load_in_thread()
        return None if errors_in(desired.findings) else desired
    return None
