"""Helpers that build parts of messages: suggestions, lists and plurals."""

import difflib
from collections.abc import Iterable, Sequence


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    known = sorted(choices)
    completions = [choice for choice in known if word and choice.startswith(word)]
    if close := difflib.get_close_matches(word, completions or known, n=1):
        return f"did you mean {close[0]}?"
    return f"use one of {', '.join(known)}" if known else "there are none"


def close_match(word: str, choices: Iterable[str], likeness: float = 0.8) -> str | None:
    """The choice that a word seems a slip for."""
    by_lower = {choice.lower(): choice for choice in sorted(choices)}
    return next(
        (by_lower[each] for each in difflib.get_close_matches(word[:200].lower(), by_lower, 1, likeness)),
        None,
    )


def listing(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
