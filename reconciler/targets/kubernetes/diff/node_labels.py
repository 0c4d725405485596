"""Decides which labels to add to a node and which to remove, so that the node matches its NodePool."""

from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.core import well_known
from reconciler.core.changes import FieldChange

Labels = Mapping[str, str]


@dataclass(frozen=True)
class Relabelling:
    """Computes the label changes for one node.

    It compares the labels that the reconciler set earlier with the labels that the node's NodePool needs now.
    """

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
        """Return the labels that the reconciler set earlier, and that the node no longer needs.

        A label is left out if somebody has changed the value that the reconciler set.
        """
        return {
            key: value
            for key, value in self.ours.items()
            if key not in self.wanted and live.get(key) == value
        }

    def ours_after(self, live: Labels) -> dict[str, str]:
        """Return the labels that the reconciler owns on the node after the node's labels are patched.

        The inventory stores these labels. `live` has the node's labels before the patch.
        """
        kept = {} if self.may_remove else self.stale(live)
        return kept | {
            key: value for key, value in self.wanted.items() if key in self.ours or live.get(key) != value
        }

    def conflicting_pool(self, live: Labels) -> str | None:
        """Return the pool in the node's pool label, if another application or a user set that label.

        Return None if the label is missing, if this application set the label, or if the label names the pool
        that the repository declares for the node.
        """
        if not self.wanted or well_known.POOL_LABEL in self.ours:
            return None
        pool = live.get(well_known.POOL_LABEL)
        return None if pool == self.wanted[well_known.POOL_LABEL] else pool


def label_changes(live: Labels, patch: Mapping[str, str | None]) -> tuple[FieldChange, ...]:
    """Convert a patch of a node's labels to the field changes that a plan shows."""
    return tuple(FieldChange(("metadata", "labels", key), live.get(key), patch[key]) for key in sorted(patch))
