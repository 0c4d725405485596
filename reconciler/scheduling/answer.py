"""The placement model's three answers."""

from collections.abc import Sequence
from typing import Literal

Answer = Literal["yes", "maybe", "no"]  # "yes" and "no" are proved


def worst(answers: Sequence[Answer]) -> Answer:
    return "no" if "no" in answers else "maybe" if "maybe" in answers else "yes"
