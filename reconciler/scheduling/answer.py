"""The placement model's three answers."""

from collections.abc import Sequence
from typing import Literal

Answer = Literal["yes", "maybe", "no"]  # "yes" and "no" are certain


def worst(answers: Sequence[Answer]) -> Answer:
    """Return the least favourable of these answers, or "yes" if there are none."""
    if "no" in answers:
        return "no"
    return "maybe" if "maybe" in answers else "yes"
