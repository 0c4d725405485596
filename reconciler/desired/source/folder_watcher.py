"""Notices edits and commits in a folder."""

from collections.abc import AsyncIterator
from pathlib import Path

import watchfiles

_NOISE = ("/.git/objects/", "/.git/logs/", "/.venv/", "/__pycache__/", "/node_modules/")


async def changes(folder: Path) -> AsyncIterator[None]:
    """Yields once for each burst of changes. A commit counts, since it moves a ref."""
    # The folder may lie below the root of its repository.
    git_dir = next((up / ".git" for up in folder.parents if (up / ".git").is_dir()), None)
    outside = [git_dir] if git_dir and not (folder / ".git").exists() else []

    def matters(change: watchfiles.Change, path: str) -> bool:
        return not any(part in path.removeprefix(str(folder)) for part in _NOISE)

    async for _ in watchfiles.awatch(folder, *outside, watch_filter=matters, ignore_permission_denied=True):
        yield
