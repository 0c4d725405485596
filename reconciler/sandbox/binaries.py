"""Finds the programs of the sandbox's control plane, such as etcd and kube-apiserver.

On first use, the programs are downloaded from conda-forge into the user's cache folder.
"""

import asyncio
import fcntl
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import platformdirs
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TextColumn

from reconciler.core.errors import Failure

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")

_CACHE_FOLDER = "kubernetes-1.34"
_PACKAGES = ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd 3.*")


def locate(bin_dir: Path | None, console: Console) -> Path:
    """Return the folder that contains the control plane's programs.

    If `bin_dir` is None, use the user's cache folder. The programs are downloaded there on first use.
    """
    folder = bin_dir.resolve() if bin_dir else fetch_packages(_CACHE_FOLDER, _PACKAGES, console)
    if missing := [program for program in PROGRAMS if not os.access(folder / program, os.X_OK)]:
        fix = (
            "set --bin-dir to a folder that contains all of the control plane's programs"
            if bin_dir
            else f"delete {folder.parent} to download the programs again"
        )
        raise Failure("sandbox", f"{folder} does not contain {', '.join(missing)}; {fix}")
    return folder


def fetch_packages(name: str, packages: Sequence[str], console: Console) -> Path:
    """Install conda packages into the cache folder `name`, and return the path of their `bin` folder.

    Nothing is downloaded if an earlier call has completed the installation.
    """
    cache = platformdirs.user_cache_path("npu-reconciler", ensure_exists=True)
    prefix, scratch = cache / name, cache / f"{name}.download"
    complete = prefix / ".complete"
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            console.print(f"Downloading {name} from conda-forge into {prefix} (only needed once)")
            try:
                asyncio.run(_install(packages, prefix, scratch, console))
            except Exception as failure:  # rattler's errors share no base class
                reason = next(iter(str(failure).splitlines()), type(failure).__name__)
                message = (
                    f"cannot download {name}: {reason}; "
                    "check the network connection, or set --bin-dir to a folder that contains the programs"
                )
                raise Failure("sandbox", message) from None
            complete.touch()
            shutil.rmtree(scratch, ignore_errors=True)
    return prefix / "bin"


async def _install(packages: Sequence[str], prefix: Path, scratch: Path, console: Console) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=scratch / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    columns = (TextColumn("  {task.description}"), BarColumn(), DownloadColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        reporter = _DownloadReporter(
            progress, {record.name.normalized: record.size or 0 for record in records}
        )
        await rattler.install(
            records,
            prefix,
            cache_dir=scratch / "packages",
            show_progress=False,
            execute_link_scripts=False,
            reporter=reporter,  # type: ignore[arg-type]
        )


class _DownloadReporter:
    """Shows the download progress of each conda package.

    On a terminal, a progress bar is shown. Otherwise one line is printed when a package is complete.
    """

    def __init__(self, progress: Progress, sizes: dict[str, int]) -> None:
        self._progress = progress
        self._sizes = sizes

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return self._progress.add_task(package_name, total=self._sizes[package_name])

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._progress.update(TaskID(download_idx), completed=progress)

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        task = self._progress.tasks[cache_entry]
        self._progress.update(task.id, completed=task.total)
        if self._progress.disable:
            self._progress.console.print(
                f"  downloaded {task.description} ({(task.total or 0) / 1e6:.1f} MB)"
            )
