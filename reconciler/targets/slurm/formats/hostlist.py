"""Expands and compresses Slurm's host lists, such as `a4-[0-2,7],login`."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from reconciler.core.errors import Failure

MAX_HOSTS = 1_000_000

_MAX_DIGITS = 18
_SHOWN_LENGTH = 60
_ITEM = re.compile(r"(?:[^,\s\[]|\[[^\]]*\])+")
_BRACKETS = re.compile(r"\[([0-9]+(?:-[0-9]+)?(?:,[0-9]+(?:-[0-9]+)?)*)\]")


def expand(hostlist: str) -> list[str]:
    """Return the name of every host in a host list. Raise a Failure if the list is too long to expand."""
    items = [_BRACKETS.split(item) for item in _ITEM.findall(hostlist)]
    if sum(math.prod(map(_count, parts[1::2])) for parts in items) > MAX_HOSTS:
        shown = hostlist if len(hostlist) <= _SHOWN_LENGTH else f"{hostlist[:_SHOWN_LENGTH]}..."
        message = f"the Slurm host list {shown} names more than {MAX_HOSTS} hosts; correct its ranges"
        raise Failure("limit", message)
    return [
        "".join(pieces)
        for parts in items
        for pieces in itertools.product(
            *(_numbers(part) if index % 2 else [part] for index, part in enumerate(parts))
        )
    ]


def compress(names: Iterable[str]) -> str:
    """Return the host names as one Slurm host list, such as `a4-[0-2]`.

    The result does not depend on the order of the names.
    """
    numbers_by_prefix: dict[str, list[str]] = defaultdict(list)
    plain = []
    for name in set(names):
        if match := re.fullmatch(r"(.*[^0-9])([0-9]{1,9})", name):
            numbers_by_prefix[match[1]].append(match[2])
        else:
            plain.append(name)
    ranged = (
        prefix + (numbers[0] if len(numbers) == 1 else f"[{','.join(_ranges(numbers))}]")
        for prefix, numbers in numbers_by_prefix.items()
    )
    return ",".join(sorted([*plain, *ranged]))


def _count(ranges: str) -> float:
    """Return how many numbers a text such as `0-2,7` lists. A range from high to low counts as one."""
    bounds = [part.split("-") for part in ranges.split(",")]
    if any(len(digits) > _MAX_DIGITS for pair in bounds for digits in pair):
        return math.inf
    return sum(max(float(int(pair[-1]) - int(pair[0]) + 1), 1) for pair in bounds)


def _numbers(ranges: str) -> Iterator[str]:
    for first, _, last in (part.partition("-") for part in ranges.split(",")):
        yield from (f"{number:0{len(first)}}" for number in range(int(first), int(last or first) + 1))


def _ranges(numbers: list[str]) -> Iterator[str]:
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda digits: (len(digits), digits)):
        if runs and number == f"{int(runs[-1][-1]) + 1:0{len(runs[-1][0])}}":
            runs[-1].append(number)
        else:
            runs.append([number])
    return (run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
