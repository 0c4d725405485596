"""Splits a large inventory in two, so that a sync writes only the entries that it changed.

The head is the inventory's own ConfigMap, and has the recently changed entries. The bulk has all the
entries as of an earlier write, in separate ConfigMaps that are never modified.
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
    """The entries of a bulk, by key. They are never modified, so syncing and fault handling share a copy."""


_loaded_by_names = WeakValueDictionary[tuple[str, ...], BulkEntries]()


@dataclass
class Bulk:
    """The inventory entries that are stored outside the head. An entry in the head overrides one here."""

    entries: BulkEntries = field(default_factory=BulkEntries)
    names: list[str] = field(
        default_factory=list
    )  # of the ConfigMaps that store the entries; empty until written

    def load(self, names: list[str], content: Callable[[], bytes]) -> None:
        """Load the entries of these ConfigMaps. `content` is called only if they are not in memory yet."""
        entries = _loaded_by_names.get(tuple(names)) if names else BulkEntries()
        if entries is None:
            entries = BulkEntries(
                (entry.key, entry) for entry in _entry_list_adapter().validate_json(content())
            )
        self.entries = entries
        self.set_names(names)

    def set_names(self, names: list[str]) -> None:
        """Record which ConfigMaps store these entries."""
        self.names = names
        _loaded_by_names[tuple(names)] = self.entries

    def dump(self) -> bytes:
        """Return the entries as JSON."""
        return _entry_list_adapter().dump_json(list(self.entries.values()), by_alias=True)

    def join(self, head: S) -> S:
        """Return the complete inventory: `head` plus these entries. Other documents are returned as is."""
        if not (self.entries and isinstance(head, Inventory)):
            return head
        return head.with_changes(
            entries=sorted_entries(self.entries | {entry.key: entry for entry in head.entries})
        )

    def split(self, value: S) -> tuple[S, "Bulk"]:
        """Return the head to write for `value`, and its bulk: this one, or a new one that is unwritten."""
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
