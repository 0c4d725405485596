"""The value types that the reconciler's kinds share, such as names, durations and node ranges."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

MAX_POOL_NODES = 20_000

POINTER = r"(?!/(apiVersion|kind|metadata(/name|/namespace|/\*)?|\*)$)(/([^/~]|~[01])+)+"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
_LABEL_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_RANGE = re.compile(r"([^\[\]]*)\[([0-9,-]+)\]([^\[\]]*)")
_UNITS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]+)?)(d|h|ms|m|s)"


def parse_duration(value: Any) -> float:
    """Convert a duration to seconds.

    The duration is either a plain number, which means seconds, or text such as `1m30s`.
    """
    text = str(value)
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text):
        return float(text)
    if not re.fullmatch(f"(?:{_AMOUNT})+", text):
        raise ValueError("not a valid duration; write a duration such as 30s, 5m or 1h30m")
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, text))


def format_duration(seconds: float) -> str:
    """Return an approximate duration in one unit, such as `90s` or `5m`."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def count_nodes(pattern: str) -> int:
    """Return the number of node names in a pattern, without expanding the pattern."""
    match = _RANGE.fullmatch(pattern)
    return sum(len(numbers) for numbers, _ in _parse_ranges(match[2])) if match else 1


def check_pool_size(size: int) -> None:
    """Raise a ValueError if a pool cannot have `size` nodes."""
    if size > MAX_POOL_NODES:
        raise ValueError(
            f"a pool can have at most {MAX_POOL_NODES} nodes; split this pool into several pools"
        )


@lru_cache(maxsize=64)
def expand_nodes(pattern: str) -> list[str]:
    """Return the node names in a pattern such as `npu-[01-03,07]`. A plain name expands to itself."""
    _check_node_pattern(pattern)
    match = _RANGE.fullmatch(pattern)
    if not match:
        return [pattern]
    return [
        f"{match[1]}{number:0{width}}{match[3]}"
        for numbers, width in _parse_ranges(match[2])
        for number in numbers
    ]


def _parse_ranges(text: str) -> Iterator[tuple[range, int]]:
    """Yield the numbers of each part of a text such as `01-03,07`, and the width that they are padded to."""
    for part in text.split(","):
        bounds = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        if not bounds or int(bounds[1]) > int(bounds[2] or bounds[1]):
            raise ValueError(
                "the range of node names is invalid; write the range from low to high, such as npu-[01-16]"
            )
        yield range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1), len(bounds[1])


def _check_node_pattern(pattern: str) -> str:
    """Check a pattern without expanding it. The names of a range differ only in digits, so one is checked."""
    check_pool_size(count_nodes(pattern))
    longest = pattern
    if match := _RANGE.fullmatch(pattern):
        digits = max(max(width, len(str(numbers[-1]))) for numbers, width in _parse_ranges(match[2]))
        longest = match[1] + "0" * digits + match[3]
    if len(longest) > 253 or not re.fullmatch(_DNS_NAME, longest):
        raise ValueError(
            'not a valid node name; write a name in lower case, with at most one range, such as "npu-[01-16]"'
        )
    return pattern


def nodes_allowed(limit: int | str, total: int) -> int:
    """Return how many of `total` nodes a count or a percentage allows. The result is at least 1."""
    return limit if isinstance(limit, int) else max(total * int(limit.removesuffix("%")) // 100, 1)


def _check_count_or_percent(value: Any) -> Any:
    is_count = type(value) is int and value >= 1
    is_percent = isinstance(value, str) and re.fullmatch("([1-9][0-9]?|100)%", value)
    if not (is_count or is_percent):
        raise ValueError(
            f"{value!r:.40} is not a valid limit; "
            "write a whole number of 1 or more without quotes, or a percentage from 1% to 100%"
        )
    return value


def _check_timeout(seconds: float) -> float:
    if not 1 <= seconds <= 30 * _UNITS["d"]:
        raise ValueError("not a valid time limit; write a duration from 1s to 30d, such as 30m")
    return seconds


def _check_scalar(value: Any) -> Any:
    if not isinstance(value, bool | int | float | str):
        raise ValueError(
            "the value must not be a list, a mapping or null; write text, a number, true or false"
        )
    return value


def pattern_validator(pattern: str, max_length: int, advice: str) -> AfterValidator:
    """Return a pydantic validator that rejects text that is too long or does not match `pattern`.

    `advice` is the error message.
    """

    def check(value: str) -> str:
        if len(value) > max_length or not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(advice)
        return value

    return AfterValidator(check)


Name = Annotated[
    str,
    pattern_validator(
        _DNS_LABEL, 63, "not a valid name; use at most 63 lower-case letters, digits and hyphens"
    ),
]
LabelKey = Annotated[
    str,
    pattern_validator(
        f"({_DNS_NAME}/)?{_LABEL_WORD}", 317, "not a valid label key; write a key such as example.com/rack"
    ),
]
LabelValue = Annotated[
    str,
    pattern_validator(
        f"({_LABEL_WORD})?", 63, "not a valid label value; use at most 63 letters, digits, '-', '_' and '.'"
    ),
]
Labels = dict[LabelKey, LabelValue]
Pointer = Annotated[
    str,
    pattern_validator(
        POINTER,
        1000,
        "not a valid field path; write a JSON pointer such as /spec/replicas, with ~1 for a / inside a key",
    ),
]
NodeName = Annotated[
    str, pattern_validator(_DNS_NAME, 253, "not a valid node name; write the name of one node, in lower case")
]
NodePattern = Annotated[str, AfterValidator(_check_node_pattern)]
Duration = Annotated[float, BeforeValidator(parse_duration), WithJsonSchema({"type": ["string", "number"]})]
Timeout = Annotated[Duration, AfterValidator(_check_timeout)]
CountOrPercent = Annotated[int | str, BeforeValidator(_check_count_or_percent)]
Scalar = Annotated[bool | int | float | str, BeforeValidator(_check_scalar)]
# YAML reads an unquoted `off` as false.
FaultMode = Annotated[
    Literal["grace", "force", "off"],
    BeforeValidator(lambda value: "off" if value is False else value),
    WithJsonSchema({"enum": ["grace", "force", "off", False]}),
]
Count = Annotated[int, Field(ge=1)]
