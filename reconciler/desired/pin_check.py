"""Decides whether a rollback is still in effect after the branch has moved to another commit."""

from collections.abc import Callable
from typing import NamedTuple

from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, errors_in, warning
from reconciler.desired.content_digest import content_digest
from reconciler.desired.model import Checkout, Desired, Revision
from reconciler.desired.source.lineage import Relation
from reconciler.desired.source.repository import Repository
from reconciler.state.controls import RollbackPin

_MAX_CACHED_DIGESTS = 100


class _InvalidCommit(NamedTuple):
    commit: str
    error: Finding
    revision: Revision | None = None  # None if the commit could not be read


class PinCheck:
    """Compares what the commits of one repository render. `validate` renders and validates a revision."""

    def __init__(self, repository: Repository, validate: Callable[[Revision], Desired]) -> None:
        self._repository = repository
        self._validate = validate
        self._digests: dict[str, str] = {}  # of valid commits
        self._invalid: _InvalidCommit | None = None  # the last invalid commit that was read

    def keeps(self, pin: RollbackPin, head: str, checkout: Checkout | None) -> bool:
        """Return whether the rollback stays in effect although the branch is now at `head`.

        Only a valid commit that renders something else than the replaced commit ends a rollback.
        """
        if checkout and checkout.operation:
            return True
        digest = self.digest_of(head)
        if digest is None or digest == pin.replaced_digest:
            return True
        replaced = self._repository.resolve(pin.over[-1]) if pin.over else None
        if replaced is None:
            return False
        # The stored digest may be missing, or may come from a release that rendered differently.
        if digest == self.digest_of(replaced):
            return True
        lineage = self._repository.lineage(head, checkout) if checkout else None
        return lineage is not None and lineage.relation_to(replaced) is Relation.BEHIND

    def warnings_about(self, pin: RollbackPin, head: str | None) -> list[Finding]:
        """Return a warning if the rollback is still in effect because the commit `head` is invalid."""
        refused = self._invalid
        if refused is None or refused.commit != head or pin.open or head in pin.over:
            return []
        message = f"commit {refused.commit[:7]} does not end the rollback, because it is invalid: "
        return [warning("rollback", message + refused.error.message, refused.error.source)]

    def digest_of(self, commit: str) -> str | None:
        """Return the digest of what `commit` renders, or None if the commit is invalid."""
        if commit in self._digests:
            return self._digests[commit]
        if len(self._digests) > _MAX_CACHED_DIGESTS:
            self._digests.clear()
        # An invalid commit is read again, because its error may be temporary, such as a failed download.
        try:
            revision = self._repository.read_commit(commit)
        except Failure as failure:
            self._invalid = _InvalidCommit(commit, failure.finding)
            return None
        if self._invalid and self._invalid.revision == revision:
            return None
        desired = self._validate(revision)
        if errors := errors_in(desired.findings):
            self._invalid = _InvalidCommit(commit, errors[0], revision)
            return None
        self._invalid = None
        self._digests[commit] = content_digest(desired)
        return self._digests[commit]
