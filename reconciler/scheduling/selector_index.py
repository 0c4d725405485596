"""Finds the label selectors that match a pod, without trying every selector of a large cluster."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from reconciler.core.objects import Json, dig, items_of
from reconciler.scheduling.predicates import matches_selector

T = TypeVar("T")
Label = tuple[str, str]  # a key and a value


class SelectorIndex(Generic[T]):
    """A collection of objects that each have a label selector."""

    def __init__(self, entries: Iterable[tuple[Json | None, T]]) -> None:
        self._entries = list(entries)
        choices = [required_labels(selector) for selector, _ in self._entries]
        uses = Counter(choice for of_selector in choices for choice in of_selector)
        # Each entry's position, under the labels of its least common requirement, or None if it has none.
        self._positions: dict[Label | None, list[int]] = defaultdict(list)
        for position, of_selector in enumerate(choices):
            for label in min(of_selector, key=uses.__getitem__) if of_selector else [None]:
                self._positions[label].append(position)

    def matching(self, labels: Mapping[str, str]) -> Iterator[T]:
        """Yield the objects whose selectors match `labels`, in their original order."""
        candidates = (self._positions.get(label, ()) for label in (None, *labels.items()))
        for position in sorted(position for positions in candidates for position in positions):
            selector, item = self._entries[position]
            if matches_selector(selector, labels):
                yield item


def required_labels(selector: Json | None) -> list[frozenset[Label]]:
    """Return sets of labels such that whatever matches a selector has one label from each set."""
    choices: list[tuple[object, object]] = [
        (key, [value]) for key, value in (dig(selector, "matchLabels") or {}).items()
    ]
    choices += (
        (expression.get("key"), expression.get("values"))
        for _, expression in items_of(dig(selector, "matchExpressions"))
        if expression.get("operator") == "In"
    )
    return [
        frozenset((key, value) for value in values if isinstance(value, str))
        for key, values in choices
        if isinstance(key, str) and isinstance(values, list)
    ]
