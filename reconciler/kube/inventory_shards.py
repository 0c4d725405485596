"""Stores a large inventory in two parts, so that a sync does not rewrite all the entries.

The first part, called the head, is the inventory's main ConfigMap, and has the recently changed entries. The
second part, called the bulk, is an earlier snapshot of all the entries. The bulk is stored in separate
ConfigMaps that are never modified.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar
from weakref import WeakValueDictionary

from pydantic import TypeAdapter

from reconciler.core.objects import Key
from reconciler.state.inventory import Inventory, InventoryEntry, sorted_entries
from reconciler.state.records import StoredDocument

S = TypeVar("S", bound=StoredDocument)

MAX_ENTRIES_IN_HEAD = 200


class BulkEntries(dict[Key, InventoryEntry]):
    """An earlier snapshot of all the entries of a large inventory, indexed by object key.

    The snapshot is never modified, so syncing and fault handling can share one copy in memory.
    """


_loaded_by_names = WeakValueDictionary[tuple[str, ...], BulkEntries]()


@dataclass
class Bulk:
    """The entries of a large inventory that are stored outside the inventory's main ConfigMap.

    If the main ConfigMap also has an entry for an object, the entry in the main ConfigMap is used.
    """

    entries: BulkEntries = field(default_factory=BulkEntries)
    names: list[str] = field(
        default_factory=list
    )  # of the ConfigMaps that store the entries; empty until written

    def load(self, names: list[str], content: Callable[[], bytes]) -> None:
        """Load the inventory entries that are stored in the ConfigMaps `names`.

        `content` returns the entries as JSON. It is called only if the entries are not in memory yet.
        """
        entries = _loaded_by_names.get(tuple(names)) if names else BulkEntries()
        if entries is None:
            entries = BulkEntries(
                (entry.key, entry) for entry in _entry_list_adapter().validate_json(content())
            )
        self.entries = entries
        self.set_names(names)

    def set_names(self, names: list[str]) -> None:
        """Record the names of the ConfigMaps that store the inventory entries of this `Bulk`."""
        self.names = names
        _loaded_by_names[tuple(names)] = self.entries

    def dump(self) -> bytes:
        """Return the inventory entries of this `Bulk` as JSON."""
        return _entry_list_adapter().dump_json(list(self.entries.values()), by_alias=True)

    def join(self, head: S) -> S:
        """Return the complete inventory, by adding the entries of this `Bulk` to the entries in `head`.

        `head` is the document in the main ConfigMap. If `head` is not an inventory, return `head` unmodified.
        """
        if not (self.entries and isinstance(head, Inventory)):
            return head
        return head.with_changes(
            entries=sorted_entries(self.entries | {entry.key: entry for entry in head.entries})
        )

    def split(self, value: S) -> tuple[S, "Bulk"]:
        """Split a document into the content of the main ConfigMap and a `Bulk` with the other entries.

        The returned `Bulk` is `self` if the stored entries can be reused. Otherwise a new `Bulk` is returned,
        which is not stored yet.
        """
        if not isinstance(value, Inventory):
            return value, self
        if len(value.entries) <= MAX_ENTRIES_IN_HEAD:
            return value, (Bulk() if self.names else self)
        get = self.entries.get
        # The identity test is a fast path: most entries are the same objects that were loaded.
        differing = [
            entry for entry in value.entries if get(entry.key) is not entry and get(entry.key) != entry
        ]
        added = sum(entry.key not in self.entries for entry in differing)
        none_removed = len(value.entries) == len(self.entries) + added
        if len(differing) <= MAX_ENTRIES_IN_HEAD and none_removed:
            return value.with_changes(entries=tuple(differing)), self
        return value.with_changes(entries=()), Bulk(
            BulkEntries((entry.key, entry) for entry in value.entries)
        )


@cache
def _entry_list_adapter() -> TypeAdapter[list[InventoryEntry]]:
    return TypeAdapter(list[InventoryEntry])
