"""Helpers that build parts of messages: suggestions, lists and plurals."""

import difflib
from collections.abc import Iterable, Sequence


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return advice for a user who gave the unknown name `word`.

    The advice names the most similar of `choices`. If no choice is similar, the advice lists all choices.
    """
    known = sorted(choices)
    completions = [choice for choice in known if word and choice.startswith(word)]
    if close := difflib.get_close_matches(word, completions or known, n=1):
        return f"did you mean {close[0]}?"
    return f"use one of {', '.join(known)}" if known else "there are no valid names to choose from"


def close_match(word: str, choices: Iterable[str], min_similarity: float = 0.8) -> str | None:
    """Return the choice that is most similar to the misspelled `word`, ignoring case.

    Return None if no choice is similar enough.
    """
    by_lower = {choice.lower(): choice for choice in sorted(choices)}
    matches = difflib.get_close_matches(word[:200].lower(), by_lower, n=1, cutoff=min_similarity)
    return by_lower[matches[0]] if matches else None


def join_with_and(words: Sequence[str]) -> str:
    """Join words as in "a, b and c"."""
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def count(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 node" or "2 nodes"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def short_list(names: Sequence[str]) -> str:
    """Join names as in "a, b and c", or as in "a, b, c and 5 more" if there are more than four."""
    if len(names) <= 4:
        return join_with_and(names)
    return join_with_and([*names[:3], f"{len(names) - 3} more"])
