"""Remembers the stored documents that this process has read or written, in case one is deleted."""

import logging
import threading
from collections.abc import Callable, Sequence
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

    @property
    def lineage(self) -> tuple[str, ...]:
        """The `restores` of a new document that includes the content of this one."""
        return (*self.restores, f"{self.uid}@{self.version}")[-_MAX_PREDECESSORS:]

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

    def __init__(self, describe_loss: Callable[[str, str], str]) -> None:
        """Create an empty memory.

        `describe_loss` returns a warning, given a document's name and a text that says what happened to it.
        """
        self._describe_loss = describe_loss
        # A process that never writes cannot end a loss, so it has to accept a recreated document as it is.
        self.is_read_only = False
        self.stale_backups: set[str] = set()  # the documents whose backup differed at the last read
        self._known: dict[str, Known[Any]] = {}
        self._losses: dict[str, Recovered[Any]] = {}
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
            self._losses.pop(name, None)

    def remember(self, name: str, document: Known[S], replaced: Known[S] | None) -> None:
        """Record `document`, unless a newer one was recorded during the request that returned it.

        `replaced` is the result of `get` from before that request.
        """
        with self._lock:
            current = self._known.get(name)
            if current is replaced or (current and current.stamp.version < document.stamp.version):
                self._known[name] = document
                self._losses.pop(name, None)

    def loss(self, name: str) -> Recovered[Any] | None:
        """Return the result of the last read of a document, if the document has to be written again."""
        return self._losses.get(name)

    def recover(
        self,
        name: str,
        known: Known[S] | None,
        stored: Known[S] | None,
        backup: S | None = None,
        merge: Callable[[S, S], S | None] = merged,
    ) -> Recovered[S]:
        """Return the content to use after a read has returned `stored`, and warn if some of it was lost.

        `known` is the result of `get` from before the read. If the document is missing, `backup` has the
        content of its backup.
        """
        if stored and (known is None or self.is_read_only or stored.stamp.continues(known.stamp)):
            value = None
        elif known and stored:
            value = merge(known.value, stored.value)
        elif known:
            # The backup is the newer one if a command wrote the document just before the deletion.
            value = merge(known.value, backup) if backup else known.value
        else:
            value = backup
        if value is None:
            if stored:
                self.remember(name, stored, known)
            return Recovered(stored.value, stored.stamp.restores) if stored else Recovered(None)
        stamps = [document.stamp for document in (stored, known) if document]
        restores = [
            *(predecessor for stamp in stamps for predecessor in stamp.restores),
            *(f"{stamp.uid}@{stamp.version}" for stamp in stamps),
        ]
        problem = "was deleted and recreated" if stored else "was deleted"
        return self.record_loss(name, known, value, restores[-_MAX_PREDECESSORS:], problem)

    def record_loss(
        self, name: str, known: Known[S] | None, value: S, restores: Sequence[str], problem: str
    ) -> Recovered[S]:
        """Record that a document has to be written again with `value`. Warn one time for each loss."""
        recovered = Recovered(value, tuple(restores), is_lost=True)
        with self._lock:
            if self._known.get(name) is not known:  # another task has restored it during the read
                return recovered
            is_new = name not in self._losses
            self._losses[name] = recovered
        if is_new:
            effect = (
                "this process continues with the content that it last saw"
                if known
                else "its safety stops stay in effect, and were read from its backup"
            )
            message = self._describe_loss(name, f"{problem}; {effect}")
            log.warning("%s", message, extra={"details": {"rule": LOSS_RULE}})
        return recovered
