"""Parses Kubernetes resource quantities, such as `500m` and `2Gi`."""

import re
from collections.abc import Mapping
from fractions import Fraction

Amounts = Mapping[str, int]  # cpu in thousandths, all else in units
_QUANTITY = re.compile(r"([0-9.]{1,30}(?:[eE][-+]?[0-9]{1,2})?)([numkMGTPE]|[KMGTPE]i)?")
_SCALES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{suffix}i": Fraction(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}


def amounts(quantities: Mapping[str, str] | None) -> dict[str, int]:
    """Of quantities that the API server has accepted."""
    parsed = {}
    for name, text in (quantities or {}).items():
        if text.isdecimal():
            parsed[name] = int(text) * (1000 if name == "cpu" else 1)
        elif match := _QUANTITY.fullmatch(text):
            parsed[name] = int(Fraction(match[1]) * _SCALES[match[2] or ""] * (1000 if name == "cpu" else 1))
    return parsed
