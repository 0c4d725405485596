"""Whether an object that has left the repository may be deleted."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from reconciler.core import sync_annotations, well_known
from reconciler.core.objects import (
    CRD,
    NAMESPACE,
    Json,
    Key,
    annotations_of,
    defined_kind,
    dig,
    is_terminating,
)
from reconciler.targets.kubernetes.diff.field_takeover import reconciler_of
from reconciler.targets.kubernetes.diff.ownership import owner

# Each takes other things with it: its contents, its instances or its data.
_HOLD_MORE = (NAMESPACE, CRD, ("", "PersistentVolume"), ("", "PersistentVolumeClaim"))
_MASS_MINIMUM = 10


class Verdict(NamedTuple):
    action: Literal["delete", "keep", "forget"]  # what is kept stays in the inventory
    reason: str = ""


def verdict(live: Json | None, name: str, declared_uids: Collection[str] = ()) -> Verdict:
    """Judges by the live object, since the manifest is gone by now."""
    if live is None or is_terminating(live):
        return Verdict("forget")
    if live["metadata"]["uid"] in declared_uids:  # one object under two groups
        return Verdict("forget")
    if owner(live) != name:
        return Verdict("forget", "it is no longer ours")
    if rival := reconciler_of(live):
        return Verdict("forget", f"{rival} manages it now")
    return by_marks(live)


def by_marks(live: Json) -> Verdict:
    """The part that a manifest can tell too."""
    if mark := sync_annotations.protected_by(live):
        return Verdict("forget", f"{mark} protects it")
    key_of_live = Key.of(live)
    if key_of_live == Key(*NAMESPACE, "", well_known.STATE_NAMESPACE):
        return Verdict("forget", "it holds the inventories and the ledger")
    if holds_more(live) and annotations_of(live).get(well_known.PRUNE) != "enabled":
        fix = f"delete it by hand, or annotate it with {well_known.PRUNE}: enabled"
        return Verdict("keep", f"deleting a {key_of_live.kind} destroys what it holds; {fix}")
    return Verdict("delete")


def holds_more(body: Json) -> bool:
    takes_its_claims = dig(body, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete"
    return Key.of(body).group_kind in _HOLD_MORE or (
        takes_its_claims and bool(dig(body, "spec", "volumeClaimTemplates"))
    )


def dependant(live: Json, declared: Iterable[Key]) -> Key | None:
    """A declared object that would be destroyed along with this one."""
    key = Key.of(live)
    if key.group_kind == NAMESPACE:
        return next((each for each in declared if each.namespace == key.name), None)
    if key.group_kind == CRD:
        return next((each for each in declared if each.group_kind == defined_kind(live)), None)
    return None


@dataclass(frozen=True)
class Brakes:
    uncommitted: bool  # and --prune was not given
    allow_mass: bool

    def hold(self, removals: int, tracked: int) -> str:
        """Why these removals have to wait; empty if they may go ahead."""
        if self.uncommitted:
            return "there are uncommitted changes; commit them, or give --prune"
        if removals > max(_MASS_MINIMUM, tracked / 2) and not self.allow_mass:
            share = f"{removals} of {max(removals, tracked)}"
            return f"{share} would go at once; give --allow-mass-prune if that is meant"
        return ""
