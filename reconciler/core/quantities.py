"""Parses Kubernetes resource quantities, such as `500m` and `2Gi`."""

import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

Amounts = Mapping[str, int]  # by resource name: cpu in thousandths, and everything else in units
_QUANTITY = re.compile(
    r"((?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?)([numkMGTPE]|[KMGTPE]i)?"
)
_SCALES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{suffix}i": Fraction(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}


@lru_cache(maxsize=1024)  # a fleet's pods repeat a few values
def parse_quantity(text: str) -> Fraction | None:
    """Return the exact value of a quantity such as `2Gi`, or None if `text` is not a valid quantity."""
    match = _QUANTITY.fullmatch(text)
    return Fraction(match[1]) * _SCALES[match[2] or ""] if match else None


def amounts(quantities: Mapping[str, str] | None) -> dict[str, int]:
    """Convert resource quantities to integers.

    `cpu` is returned in millicores. Every other resource is returned in its base unit, such as bytes.
    """
    parsed = {}
    for name, text in (quantities or {}).items():
        value = int(text) if text.isdecimal() else parse_quantity(text)
        if value is not None:
            parsed[name] = int(value * (1000 if name == "cpu" else 1))
    return parsed
