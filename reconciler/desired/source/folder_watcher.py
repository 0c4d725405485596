"""Watches a folder for edits and commits."""

from collections.abc import AsyncIterator
from pathlib import Path

import watchfiles

_IGNORED_FOLDERS = ("/.git/objects/", "/.git/logs/", "/.venv/", "/__pycache__/", "/node_modules/")


async def changes(folder: Path) -> AsyncIterator[None]:
    """Watch `folder`, and yield each time that a file in the folder changes or a git commit is made.

    Changes that happen at nearly the same time are reported together.
    """
    # If the folder is below the root of its repository, `.git` has to be watched separately.
    git_dir = next((parent / ".git" for parent in folder.parents if (parent / ".git").is_dir()), None)
    outside = [git_dir] if git_dir and not (folder / ".git").exists() else []

    def is_relevant(change: watchfiles.Change, path: str) -> bool:
        return not any(part in path.removeprefix(str(folder)) for part in _IGNORED_FOLDERS)

    async for _ in watchfiles.awatch(
        folder, *outside, watch_filter=is_relevant, ignore_permission_denied=True
    ):
        yield
