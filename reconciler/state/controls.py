"""The controls: the suspensions and rollbacks that an operator has asked for.

The controls are not stored in the inventory. Any command must be able to write the controls, and only the
holder of the sync Lease is allowed to write an inventory.
"""

from collections.abc import Iterable
from typing import Literal

from reconciler.state.records import Record, StoredDocument, note_field

ALL_APPLICATIONS = "*"
_DIGEST_PREFIX = "rendered:"
_MAX_ACTIONS = 100

ActionKind = Literal["suspend", "resume", "rollback", "clear-rollback"]


class Suspension(Record):
    """An operator's request to pause syncing or fault handling, with the time and reason of the request."""

    at: float
    reason: str


class RollbackPin(Record):
    """An operator's request to roll an application back to an earlier commit.

    The field `revision` is that earlier commit. The field `over` lists the commits that the rollback
    replaces, and ends with the commit that the branch had when the rollback began. The rollback ends when the
    branch moves to a valid commit that renders something else than that commit.

    `over` may begin with a digest of what that commit renders, for clones that do not have the commit.
    Earlier releases take the digest for a commit that they never meet, so they can still read the record.
    """

    revision: str
    over: tuple[str, ...]
    at: float
    open: bool = False  # True until the sync loop has added the branch's current commit to `over`

    @property
    def replaced_digest(self) -> str | None:
        """The digest of what the replaced commit renders, if it was recorded."""
        first = self.over[0] if self.over else ""
        return first.removeprefix(_DIGEST_PREFIX) if first.startswith(_DIGEST_PREFIX) else None

    def closed_over(self, head: str, digest: str | None) -> "RollbackPin":
        """Return a copy that records `head` as the replaced commit, and the `digest` of what it renders."""
        digests = [_DIGEST_PREFIX + digest] if digest else []
        earlier = [commit for commit in self.over if commit != head]
        return self.with_changes(over=(*digests, *earlier, head), open=False)


class OperatorAction(Record):
    """The record of who suspended, resumed or rolled back."""

    at: float
    action: ActionKind
    applications: tuple[str, ...] = ()  # those whose sync was affected, or `ALL_APPLICATIONS`
    faults: bool = False  # whether fault handling was affected
    reason: str = ""
    revision: str | None = None  # the commit that a rollback went to
    user: str = ""  # as the cluster authenticated it; empty if the cluster does not say
    local_user: str = ""  # the login name and host, which nothing has verified

    @property
    def by(self) -> str:
        return self.user or self.local_user


class Controls(StoredDocument):
    """The stored suspensions and rollbacks of all applications."""

    VERSION = 1

    suspended: dict[str, Suspension] = {}  # by application
    pins: dict[str, RollbackPin] = {}
    actions: dict[str, OperatorAction] = note_field()  # by their time, so that two copies can be merged

    def suspension_of(self, name: str) -> Suspension | None:
        """Return the suspension that applies to the application `name`, or None.

        The application's own suspension is returned if there is one. Otherwise, the suspension of all
        applications is returned.
        """
        return self.suspended.get(name) or self.suspended.get(ALL_APPLICATIONS)

    def closed_pin(self, name: str) -> RollbackPin | None:
        """Return the rollback of the application `name`, limited to the commits that are already recorded.

        In the returned rollback, the field `open` is False, so the rollback replaces only the commits in the
        field `over`. Every command except `run` uses this method, because only `run` knows the branch's
        current commit.
        """
        return self.pins[name].with_changes(open=False) if name in self.pins else None

    def who_suspended(self, suspension: Suspension | None, application: str | None = None) -> str | None:
        """Return who gave `suspension` its reason, or None if that was not recorded.

        It is the suspension of the sync of `application`, or without one, that of fault handling.
        """
        if suspension is None:
            return None
        scope = application if application in self.suspended else ALL_APPLICATIONS
        return self._last_user(
            action
            for action in self.actions.values()
            if action.action == "suspend"
            and (action.at >= suspension.at and action.reason == suspension.reason)
            and (scope in action.applications if application else action.faults)
        )

    def who_rolled_back(self, application: str) -> str | None:
        """Return who began the rollback of `application`, or None if there is none or it was not recorded."""
        pin = self.pins.get(application)
        return self._last_user(
            action
            for action in self.actions.values()
            if pin and action.at >= pin.at and action.revision and application in action.applications
        )

    @staticmethod
    def _last_user(actions: Iterable[OperatorAction]) -> str | None:
        last = max(actions, key=lambda action: action.at, default=None)
        return last.by if last else None

    def with_action(self, action: OperatorAction) -> "Controls":
        """Return a copy that also records `action`. The oldest actions are dropped if there are too many."""
        kept = sorted(self.actions.values(), key=lambda earlier: earlier.at)[-(_MAX_ACTIONS - 1) :]
        return self.with_changes(actions={str(entry.at): entry for entry in (*kept, action)})

    def with_pin(self, name: str, pin: RollbackPin | None) -> "Controls":
        """Return a copy in which `pin` is the rollback of the application `name`.

        If `pin` is None, the application's rollback is removed.
        """
        others = {other: existing for other, existing in self.pins.items() if other != name}
        return self.with_changes(pins=others | ({name: pin} if pin else {}))
