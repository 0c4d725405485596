"""Finds out whether a commit of a local clone comes after another commit, or has replaced it."""

from collections.abc import Collection
from enum import Enum, auto

from reconciler.desired.source.git import Git

# How a branch's reflog marks `git commit --amend` and a finished rebase, also one by `git pull`.
_REWRITES = ("(amend)", "(finish)")
_BRANCH_CREATED = "branch: Created from"
_MAX_REFLOG_ENTRIES = 200
_ASK_REMOTE_TIMEOUT = 30


class Relation(Enum):
    """How a commit relates to an earlier synced commit."""

    FOLLOWS = auto()  # it descends from that commit, or from a deliberate replacement of that commit
    BEHIND = auto()  # it is an ancestor of that commit
    DIVERGED = auto()
    UNKNOWN = auto()  # the clone does not have the history that would connect the two


class Lineage:
    """Answers questions about the history of one commit. `branch` is the branch that it is read from."""

    def __init__(self, git: Git, commit: str, branch: str | None) -> None:
        self._git = git
        self._commit = commit
        self._branch = f"refs/heads/{branch}" if branch else None
        self._is_at_remote_tip: dict[str, bool] = {}  # by synced commit

    def relation_to(self, other: str) -> Relation:
        """Return how the commit relates to the commit `other`."""
        git = self._git
        is_present = git.commit(other) is not None
        if is_present and git.descends_from(self._commit, other):
            return Relation.FOLLOWS
        if not is_present:
            return Relation.FOLLOWS if other in self._cut_off_parents() else Relation.UNKNOWN
        if self._was_rewritten_from(other) or self._was_force_pushed_over(other):
            return Relation.FOLLOWS
        if git.descends_from(other, self._commit):
            return Relation.BEHIND
        if parents := self._cut_off_parents():
            return Relation.FOLLOWS if other in parents else Relation.UNKNOWN
        return Relation.DIVERGED

    def shallow_since(self) -> int | None:
        """Return the commit time at which the commit's history is cut off, or None if it is complete."""
        if not self._cut_off_parents():
            return None
        return min(
            map(
                int,
                self._git.run(
                    "log", "--max-parents=0", "--no-show-signature", "--format=%ct", self._commit, "--"
                ).split(),
            )
        )

    def is_at_remote_tip(self, synced: str) -> bool:
        """Ask the remote `origin` whether the commit is the latest of its default branch.

        The remote is asked once for each `synced` commit. Return False if it cannot be reached.
        """
        if synced not in self._is_at_remote_tip:
            listing = self._git.run_on_remote(["ls-remote", "origin", "HEAD"], _ASK_REMOTE_TIMEOUT).output
            self._is_at_remote_tip[synced] = f"{self._commit}\tHEAD" in listing.splitlines()
        return self._is_at_remote_tip[synced]

    def force_pushed_at(self) -> int | None:
        """Return when the clone last fetched a force-push of the commit's upstream branch, or None."""
        times = [
            int(selector.rpartition("{")[2].rstrip("}"))
            for ref in self._upstreams()
            for selector, message in self._reflog(ref, "%gd")
            if message.endswith("forced-update")
        ]
        return max(times, default=None)

    def branch_left_behind(self, other: str) -> str | None:
        """Return the local branch that the commit `other` was made on, if that is not the commit's branch.

        Return None if that branch also contains the commit.
        """
        if self._branch and self._has_moved_to(self._branch, other):
            return None
        refs = self._refs(f"--contains={other}", f"--no-contains={self._commit}", "refs/heads/")
        made_on = next((ref for ref in refs if self._has_moved_to(ref, other)), None)
        return made_on.removeprefix("refs/heads/") if made_on else None

    def _has_moved_to(self, ref: str, commit: str) -> bool:
        return any(
            tip == commit and not message.startswith(_BRANCH_CREATED) for tip, message in self._reflog(ref)
        )

    def _was_rewritten_from(self, other: str) -> bool:
        """Return whether amends and finished rebases of the branch led from `other` to the commit."""
        if not self._branch:
            return False
        commit = self._commit
        for index, (tip, message) in enumerate(self._reflog(self._branch)):
            is_rewrite = message.partition(": ")[0].endswith(_REWRITES)
            if is_rewrite and self._git.descends_from(commit, tip):
                commit = self._git.commit(f"{self._branch}@{{{index + 1}}}") or commit
                if self._git.descends_from(commit, other):
                    return True
        return False

    def _was_force_pushed_over(self, other: str) -> bool:
        """Return whether the commit is up to date with a remote branch that used to contain `other`."""
        for ref in self._upstreams():
            tips = [tip for tip, _ in self._reflog(ref)]
            # The reflog does not list the value that the ref had before its first entry.
            first = self._git.commit(f"{ref}@{{{len(tips)}}}") if tips else None
            if self._any_contains({*tips, first} if first else tips, other):
                return True
        return False

    def _any_contains(self, tips: Collection[str], commit: str) -> bool:
        return bool(tips) and self._git.try_run("rev-list", "-1", commit, "--not", *tips, "--") == ""

    def _upstreams(self) -> list[str]:
        """Return the remote-tracking branches that the commit is up to date with."""
        if not self._branch:
            return self._refs(f"--points-at={self._commit}", "refs/remotes/")
        upstream = self._git.try_run("for-each-ref", "--format=%(upstream)", self._branch)
        same_name = self._branch.replace("refs/heads/", "refs/remotes/origin/", 1)
        refs = self._refs(f"--merged={self._commit}", upstream or same_name)
        return [ref for ref in refs if ref.startswith("refs/remotes/")]

    def _cut_off_parents(self) -> list[str]:
        """Return the parents that the oldest commits of a shallow history name, but are not linked to."""
        roots = self._git.run("rev-list", "--max-parents=0", self._commit, "--").split()
        headers = (self._git.run("cat-file", "commit", root).partition("\n\n")[0] for root in roots)
        return [
            row.split()[1] for header in headers for row in header.splitlines() if row.startswith("parent ")
        ]

    def _refs(self, *filters: str) -> list[str]:
        return (self._git.try_run("for-each-ref", "--format=%(refname)", *filters) or "").split()

    def _reflog(self, ref: str, field: str = "%H") -> list[tuple[str, str]]:
        """Return one field and the message of each recent entry in the reflog of `ref`, newest first."""
        options = (f"-{_MAX_REFLOG_ENTRIES}", "--no-show-signature", "--date=unix", f"--format={field} %gs")
        rows = (self._git.try_run("log", "--walk-reflogs", *options, ref, "--") or "").splitlines()
        return [(value, message) for value, _, message in (row.partition(" ") for row in rows)]
