"""Remembers the stored documents that this process has read or written, in case one is deleted."""

import logging
import threading
from typing import Any, Generic, NamedTuple, TypeVar

from reconciler.state.records import StoredDocument
from reconciler.state.recovery import merged

S = TypeVar("S", bound=StoredDocument)

LOSS_RULE = "state-lost"

_MAX_PREDECESSORS = 5

log = logging.getLogger(__name__)


class Stamp(NamedTuple):
    """Identifies one write of a stored document.

    A document that is deleted and recreated gets a new `uid`. If the new document includes the content of the
    deleted one, `restores` says so, as `UID@VERSION`.
    """

    uid: str
    version: int
    restores: tuple[str, ...] = ()

    def continues(self, earlier: "Stamp") -> bool:
        """Return whether this document was written with knowledge of the document `earlier`."""
        predecessors = (predecessor.partition("@") for predecessor in self.restores)
        return self.uid == earlier.uid or any(
            uid == earlier.uid and version.isdecimal() and int(version) >= earlier.version
            for uid, _, version in predecessors
        )


class Known(NamedTuple, Generic[S]):
    """A document, as it was read or written."""

    stamp: Stamp
    value: S


class Recovered(NamedTuple, Generic[S]):
    """The content to use for a document, which can be more than what is stored."""

    value: S | None
    restores: tuple[str, ...] = ()  # for the stamp of the next write
    is_lost: bool = False  # the stored document lacks a part of `value`, and has to be written again


class StateMemory:
    """The last known content of each stored document of one cluster, by name. Threads can share it."""

    def __init__(self) -> None:
        # A process that never writes cannot end a loss, so it has to accept a recreated document as it is.
        self.is_read_only = False
        self._known: dict[str, Known[Any]] = {}
        self._warned: dict[str, str] = {}
        self._lock = threading.Lock()

    @property
    def names(self) -> set[str]:
        with self._lock:
            return set(self._known)

    def get(self, name: str) -> Known[Any] | None:
        return self._known.get(name)

    def forget(self, name: str) -> None:
        with self._lock:
            self._known.pop(name, None)

    def remember(self, name: str, document: Known[S], replaced: Known[S] | None) -> None:
        """Record `document`, unless a newer one was recorded during the request that returned it.

        `replaced` is the result of `get` from before that request.
        """
        with self._lock:
            current = self._known.get(name)
            if current is replaced or (current and current.stamp.version < document.stamp.version):
                self._known[name] = document
                self._warned.pop(name, None)

    def recover(self, name: str, known: Known[S] | None, stored: Known[S] | None) -> Recovered[S]:
        """Return the content to use after a read has returned `stored`.

        `known` is the result of `get` from before the read.
        """
        if known and not (stored and (self.is_read_only or stored.stamp.continues(known.stamp))):
            value = merged(known.value, stored.value) if stored else known.value
            if value is not None:
                restores = (
                    *known.stamp.restores,
                    *(stored.stamp.restores if stored else ()),
                    f"{known.stamp.uid}@{known.stamp.version}",
                )
                return Recovered(value, restores[-_MAX_PREDECESSORS:], is_lost=True)
        if stored is None:
            return Recovered(None)
        self.remember(name, stored, known)
        return Recovered(stored.value, stored.stamp.restores)

    def warn(self, name: str, message: str) -> None:
        """Log a warning about the loss of the document `name`, one time for each loss."""
        with self._lock:
            is_new = self._warned.get(name) != message
            self._warned[name] = message
        if is_new:
            log.warning("%s", message, extra={"details": {"rule": LOSS_RULE}})
