"""Most of a large inventory's entries are stored apart, so that a sync writes only those that it changed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar
from weakref import WeakValueDictionary

from pydantic import TypeAdapter

from reconciler.core.objects import Key
from reconciler.state.inventory import Entry, Inventory, in_order
from reconciler.state.records import Stored

S = TypeVar("S", bound=Stored)

MOST_IN_HEAD = 200


class Entries(dict[Key, Entry]):
    """Never changed, so the sync and fault handling share one copy."""


_in_use = WeakValueDictionary[tuple[str, ...], Entries]()


@dataclass
class Bulk:
    """The head's own entries override these."""

    entries: Entries = field(default_factory=Entries)
    names: list[str] = field(default_factory=list)  # of its ConfigMaps, which never change

    def load(self, names: list[str], content: Callable[[], bytes]) -> None:
        known = _in_use.get(tuple(names)) if names else Entries()
        self.entries = (
            Entries((each.key, each) for each in _adapter().validate_json(content()))
            if known is None
            else known
        )
        self.name(names)

    def name(self, names: list[str]) -> None:
        self.names, _in_use[tuple(names)] = names, self.entries

    def dump(self) -> bytes:
        return _adapter().dump_json(list(self.entries.values()), by_alias=True)

    def joined(self, head: S) -> S:
        if not (self.entries and isinstance(head, Inventory)):
            return head
        return head.but(entries=in_order(self.entries | {each.key: each for each in head.entries}))

    def split(self, value: S) -> tuple[S, "Bulk"]:
        """What goes in the head; and this bulk, or a new one that has yet to be written."""
        if not isinstance(value, Inventory):
            return value, self
        if len(value.entries) <= MOST_IN_HEAD:
            return value, Bulk() if self.names else self
        get = self.entries.get
        differing = [each for each in value.entries if get(each.key) is not each and get(each.key) != each]
        added = sum(each.key not in self.entries for each in differing)
        if len(differing) <= MOST_IN_HEAD and len(value.entries) == len(self.entries) + added:
            return value.but(entries=tuple(differing)), self
        return value.but(entries=()), Bulk(Entries((each.key, each) for each in value.entries))


@cache
def _adapter() -> TypeAdapter[list[Entry]]:
    return TypeAdapter(list[Entry])
