"""The three answers to the question whether pods can be scheduled: "yes", "maybe" and "no"."""

from collections.abc import Sequence
from typing import Literal

Answer = Literal["yes", "maybe", "no"]  # "yes" and "no" are certain


def worst(answers: Sequence[Answer]) -> Answer:
    """Return the worst of these answers, or "yes" if there are none.

    "no" is worse than "maybe", which is worse than "yes".
    """
    if "no" in answers:
        return "no"
    return "maybe" if "maybe" in answers else "yes"
