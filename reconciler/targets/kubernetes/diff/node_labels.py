"""The labels that a NodePool puts on a node, and the ones that come off again."""

from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.core import well_known
from reconciler.core.changes import FieldChange

Labels = Mapping[str, str]


@dataclass(frozen=True)
class Relabelling:
    wanted: Labels
    ours: Labels  # what we set earlier; a label that was there before us is never taken off
    may_remove: bool

    def patch(self, live: Labels) -> dict[str, str | None]:
        stale = self.stale(live) if self.may_remove else {}
        return {
            **{key: value for key, value in self.wanted.items() if live.get(key) != value},
            **dict.fromkeys(stale),
        }

    def stale(self, live: Labels) -> dict[str, str]:
        return {
            key: value
            for key, value in self.ours.items()
            if key not in self.wanted and live.get(key) == value
        }

    def ours_after(self, live: Labels) -> dict[str, str]:
        kept = {} if self.may_remove else self.stale(live)
        return kept | {
            key: value for key, value in self.wanted.items() if key in self.ours or live.get(key) != value
        }

    def rival_pool(self, live: Labels) -> str | None:
        """The pool that somebody else put this node in."""
        pool = live.get(well_known.POOL_LABEL)
        if (
            not self.wanted
            or well_known.POOL_LABEL in self.ours
            or pool == self.wanted[well_known.POOL_LABEL]
        ):
            return None
        return pool


def label_changes(live: Labels, patch: Mapping[str, str | None]) -> tuple[FieldChange, ...]:
    return tuple(FieldChange(("metadata", "labels", key), live.get(key), patch[key]) for key in sorted(patch))
