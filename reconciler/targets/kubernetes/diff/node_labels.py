"""Decides which labels to add to a node for its NodePool, and which to remove."""

from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.core import well_known
from reconciler.core.changes import FieldChange

Labels = Mapping[str, str]


@dataclass(frozen=True)
class Relabelling:
    """The change from the labels that we set on one node earlier to the labels that its pool wants now."""

    wanted: Labels
    ours: Labels  # The labels that we set earlier. No other label is ever removed.
    may_remove: bool

    def patch(self, live: Labels) -> dict[str, str | None]:
        """Return the merge patch for the node's labels. A value of None removes a label."""
        stale = self.stale(live) if self.may_remove else {}
        return {
            **{key: value for key, value in self.wanted.items() if live.get(key) != value},
            **dict.fromkeys(stale),
        }

    def stale(self, live: Labels) -> dict[str, str]:
        """Return the labels that we set, that are no longer wanted, and that nobody has edited since."""
        return {
            key: value
            for key, value in self.ours.items()
            if key not in self.wanted and live.get(key) == value
        }

    def ours_after(self, live: Labels) -> dict[str, str]:
        """Return the labels to record as ours after the patch is applied."""
        kept = {} if self.may_remove else self.stale(live)
        return kept | {
            key: value for key, value in self.wanted.items() if key in self.ours or live.get(key) != value
        }

    def conflicting_pool(self, live: Labels) -> str | None:
        """Return the name of a different pool that somebody else has put this node in, or None."""
        if not self.wanted or well_known.POOL_LABEL in self.ours:
            return None
        pool = live.get(well_known.POOL_LABEL)
        return None if pool == self.wanted[well_known.POOL_LABEL] else pool


def label_changes(live: Labels, patch: Mapping[str, str | None]) -> tuple[FieldChange, ...]:
    """Return a patch of a node's labels as field changes, for a plan."""
    return tuple(FieldChange(("metadata", "labels", key), live.get(key), patch[key]) for key in sorted(patch))
