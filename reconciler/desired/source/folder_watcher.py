"""Watches a folder for edits and commits."""

from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

import watchfiles

from reconciler.core.concurrency import in_thread
from reconciler.core.errors import Failure
from reconciler.desired.source.git import Git

_IGNORED_FOLDERS = ("/.git/objects/", "/.git/logs/", "/.venv/", "/__pycache__/", "/node_modules/")


async def changes(folder: Path) -> AsyncIterator[None]:
    """Watch `folder`, and yield each time that a file in the folder changes or a git commit is made.

    Changes that happen at nearly the same time are reported together. Files that git ignores are not read
    as manifests, so their changes are not reported.
    """
    git, git_dir = await in_thread(lambda: _find_repository(folder))
    # In a subfolder of a repository, and in a linked worktree, git's own files have to be watched separately.
    outside = [git_dir] if git_dir and not git_dir.is_relative_to(folder) else []

    def is_relevant(change: watchfiles.Change, path: str) -> bool:
        return not any(part in path.removeprefix(str(folder)) for part in _IGNORED_FOLDERS)

    def are_all_ignored(paths: Collection[str]) -> bool:
        if not (git and git_dir) or any(Path(path).is_relative_to(git_dir) for path in paths):
            return False
        return git.ignores_all(paths)

    async for batch in watchfiles.awatch(
        folder, *outside, watch_filter=is_relevant, ignore_permission_denied=True
    ):
        if not await in_thread(partial(are_all_ignored, {path for _, path in batch})):
            yield


def _find_repository(folder: Path) -> tuple[Git | None, Path | None]:
    """Return the git repository that `folder` is in, if any, and the folder that git keeps its state in."""
    with suppress(Failure):  # reading the repository fails too, and reports the reason
        if folder.is_dir() and (git := Git.enclosing(folder)):
            return git, git.git_dir
    return None, None
