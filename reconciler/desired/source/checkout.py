"""Reads the state of a git checkout: its branch, and any git operation that has not finished."""

from contextlib import suppress
from pathlib import Path

from reconciler.desired.model import Checkout, GitOperation

_BRANCH_PREFIX = "ref: refs/heads/"
# The file that git keeps while an operation is in progress. The first match is reported.
_OPERATIONS = {
    "rebase-apply/applying": GitOperation("`git am` is in progress", "finish it, or run `git am --abort`"),
    "rebase-apply": GitOperation("a rebase is in progress", "finish it, or run `git rebase --abort`"),
    "rebase-merge": GitOperation("a rebase is in progress", "finish it, or run `git rebase --abort`"),
    "MERGE_HEAD": GitOperation("a merge is in progress", "finish it, or run `git merge --abort`"),
    "CHERRY_PICK_HEAD": GitOperation(
        "a cherry-pick is in progress", "finish it, or run `git cherry-pick --abort`"
    ),
    "REVERT_HEAD": GitOperation("a revert is in progress", "finish it, or run `git revert --abort`"),
    "sequencer": GitOperation(
        "a series of cherry-picks or reverts is in progress", "finish it (see `git status`)"
    ),
    "BISECT_LOG": GitOperation("a bisection is in progress", "run `git bisect reset`"),
    "index.lock": GitOperation(
        "a git command is changing the checkout", "wait for it, or remove index.lock if git has crashed"
    ),
}
UNMERGED_PATHS = GitOperation("the checkout has unmerged paths", "resolve the conflicts (see `git status`)")


def read_checkout(git_dir: Path) -> Checkout:
    """Return the state of the checkout whose own git folder is `git_dir`. Git is not run."""
    operation = next(
        (operation for file, operation in _OPERATIONS.items() if (git_dir / file).exists()), None
    )
    branch = None
    with suppress(OSError):
        head = (git_dir / "HEAD").read_text(errors="replace").strip()
        branch = head.removeprefix(_BRANCH_PREFIX) if head.startswith(_BRANCH_PREFIX) else None
    return Checkout(branch, operation)
