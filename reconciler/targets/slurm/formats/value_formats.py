"""Validates and normalizes Slurm's values, so that values from git, files and Slurm can be compared.

Each function is named after the type of value that the function accepts, and returns the value in one
standard form. If Slurm would reject the value, the function raises a ValueError that says what to write
instead.

Only `free_text` can return whitespace. So a value from git cannot add a line or a key to Slurm's files.
"""

import re
from collections.abc import Callable
from contextlib import suppress

Normalizer = Callable[[str], str]

UNLIMITED = "UNLIMITED"
NONE = "none"
MULTIFACTOR = "priority/multifactor"

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}"
_TRES = r"[a-z]+(/[a-z0-9_][a-z0-9_.:-]{0,63})?"
_DIGITS = "([0-9]{1,9})"
_TIME_FORMATS = (  # each pattern, with the unit of each of its numbers in seconds
    (_DIGITS, (60,)),
    (f"{_DIGITS}:{_DIGITS}", (60, 1)),
    (f"{_DIGITS}:{_DIGITS}:{_DIGITS}", (3600, 60, 1)),
    (f"{_DIGITS}-{_DIGITS}(?::{_DIGITS}(?::{_DIGITS})?)?", (86400, 3600, 60, 1)),
)
_MAX_SECONDS = 2**31 - 60
# For each option of AccountingStorageEnforce: the other options that it turns on.
_ENFORCE_IMPLIES = {
    "associations": (),
    "limits": ("associations",),
    "qos": ("associations",),
    "wckeys": ("associations",),
    "safe": ("associations", "limits"),
    "nosteps": (),
    "nojobs": ("nosteps",),
}
_ENFORCE_ALIASES = {"1": ("associations",), "2": ("limits",), "all": ("limits", "qos", "safe", "wckeys")}
_MEBIBYTES = {"": 1, "m": 1, "g": 2**10, "t": 2**20, "p": 2**30}


def name(text: str) -> str:
    """Validate the name of a partition, QOS, account or user, and return it unchanged."""
    if not re.fullmatch(_NAME, text):
        raise ValueError(
            "not a valid name; use at most 64 letters, digits, '_', '.' and '-', "
            "and do not start with '.' or '-'"
        )
    return text


def lower_name(text: str) -> str:
    """Validate a name and return it in lower case, as Slurm stores the names of accounts and QOS."""
    return name(text).lower()


def names(text: str) -> str:
    """Normalize a comma-separated list of names."""
    return ",".join(sorted({lower_name(part) for part in _parts(text)}))


def parse_seconds(text: str) -> int | None:
    """Convert a duration in Slurm's format to seconds. Return None if the text means "no limit"."""
    if text.upper() in ("-1", "INFINITE", UNLIMITED, "NONE"):
        return None
    for pattern, units in _TIME_FORMATS:
        if match := re.fullmatch(pattern, text):
            seconds = sum(int(number or 0) * unit for number, unit in zip(match.groups(), units, strict=True))
            if seconds <= _MAX_SECONDS:
                return seconds
    raise ValueError('not a valid time; write it in minutes, or as "HH:MM:SS", "DAYS-HH:MM:SS" or UNLIMITED')


def _format_time(seconds: int) -> str:
    days, rest = divmod(seconds, 86400)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


def time_limit(text: str) -> str:
    """Normalize a time limit. The limit is rounded up to whole minutes, as Slurm does."""
    seconds = parse_seconds(text)
    return UNLIMITED if seconds is None else _format_time(seconds + -seconds % 60)


def exempt_time(text: str) -> str:
    """Normalize the duration in the setting `PreemptExemptTime`, without rounding to whole minutes."""
    seconds = parse_seconds(text)
    return "-1" if seconds is None else _format_time(seconds)


def number(largest: int) -> Normalizer:
    """Return a function that validates and normalizes a whole number from 0 to `largest`.

    As in Slurm, a leading `0` means an octal number, and the suffix `k` multiplies by 1024.
    """

    def normalize(text: str) -> str:
        match = re.fullmatch("(0[0-7]{0,12}|[1-9][0-9]{0,10})([kK]?)", text)
        value = -1
        if match:
            base = 8 if text[0] == "0" else 10
            multiplier = 1024 if match[2] else 1
            value = int(match[1], base) * multiplier
        if not 0 <= value <= largest:
            raise ValueError(f"not a valid number; write a whole number from 0 to {largest}")
        return str(value)

    return normalize


weight = number(2**32 - 3)
count = number(2**31 - 2)
tier = number(65533)


def one_of(*choices: str) -> Normalizer:
    """Return a function that checks that a value is in `choices`, and returns the matching choice.

    The input can omit the prefix of a plugin's name: "basic" is accepted for "priority/basic".
    """

    def normalize(text: str) -> str:
        for choice in choices:
            if text.lower() in (choice.lower(), choice.rpartition("/")[2].lower()):
                return choice
        raise ValueError(f"not a valid value; use one of {', '.join(choices)}")

    return normalize


priority_type = one_of("priority/basic", MULTIFACTOR)
preempt_type = one_of("preempt/none", "preempt/partition_prio", "preempt/qos")
partition_state = one_of("UP", "DOWN", "DRAIN", "INACTIVE")


def yes_or_no(text: str) -> str:
    """Return "YES" if Slurm reads `text` as true, and "NO" for any other text."""
    return "YES" if text.lower() in ("yes", "true", "1", "up") else "NO"


def preempt_mode(text: str) -> str:
    """Normalize the cluster's PreemptMode."""
    words = set(_parts(text.upper()))
    actions = words - {"GANG", "WITHIN"}
    if not words or len(actions) > 1 or not actions <= {"OFF", "CANCEL", "REQUEUE", "SUSPEND"}:
        raise ValueError(
            "not a valid preemption mode; write `OFF`, `CANCEL`, `REQUEUE`, `GANG` or `SUSPEND,GANG`"
        )
    return ",".join(sorted(words - {"OFF"})) or "OFF"


def partition_preempt_mode(text: str) -> str:
    """Normalize a partition's `PreemptMode`.

    The options GANG and WITHIN are removed, because they apply to the whole cluster, not to one partition.
    """
    return ",".join(word for word in preempt_mode(text).split(",") if word not in ("GANG", "WITHIN")) or "OFF"


def enforcement(text: str) -> str:
    """Normalize the setting `AccountingStorageEnforce`.

    The result includes implied options. For example, `limits` also turns on `associations`.
    """
    words = [option for word in _parts(text.lower()) for option in _ENFORCE_ALIASES.get(word, (word,))]
    if words in ([], [NONE], ["0"]):
        return NONE
    if not set(words) <= _ENFORCE_IMPLIES.keys():
        raise ValueError(
            "not a valid AccountingStorageEnforce value; write `none`, `all`, "
            f"or a comma-separated list from: {', '.join(_ENFORCE_IMPLIES)}"
        )
    return ",".join(sorted({option for word in words for option in (word, *_ENFORCE_IMPLIES[word])}))


def over_subscribe(text: str) -> str:
    """Normalize a partition's `OverSubscribe`.

    As in Slurm, `YES` and `FORCE` without a job count become `YES:4` and `FORCE:4`, and `YES:1` becomes `NO`.
    """
    match = re.fullmatch("NO|EXCLUSIVE|(YES|FORCE)(?::([1-9][0-9]{0,3}))?", text.upper())
    if not match:
        raise ValueError(
            "not a valid OverSubscribe value; write NO, EXCLUSIVE, "
            "YES or FORCE (YES and FORCE can have a job count, as in FORCE:2)"
        )
    if not match[1]:
        return match[0]
    value = f"{match[1]}:{match[2] or 4}"
    return "NO" if value == "YES:1" else value


def parse_tres(text: str) -> dict[str, str]:
    """Return the amount of each trackable resource (TRES) in a list such as cpu=100,gres/npu=8."""
    return dict(part.partition("=")[::2] for part in _parts(text.lower()))


def tres_weights(text: str) -> str:
    """Normalize a list of priority weights for resources, such as `cpu=100,gres/npu=500`."""
    return _tres(text, r"[0-9]{1,10}(\.[0-9]{1,6})?[kmgtp]?", lambda _, amount: amount.upper())


def tres_limits(text: str) -> str:
    """Normalize a list of resource limits, such as `cpu=100,mem=2G`.

    Memory is converted to MiB. Every other amount is converted to a number without a unit.
    """

    def in_base_unit(kind: str, amount: str) -> str:
        digits = amount.rstrip("kmgtp")
        unit = amount.lstrip("0123456789.")
        if kind != "mem":
            return str(round(float(digits) * 1024 ** (" kmgtp".index(unit or " "))))
        if unit not in _MEBIBYTES:
            raise ValueError("not a valid memory unit; write the amount of `mem` with the unit M, G, T or P")
        return f"{round(float(digits) * _MEBIBYTES[unit])}M"

    return _tres(text, r"[0-9]{1,12}(\.[0-9]{1,2})?[kmgtp]?", in_base_unit)


def parse_amounts(text: str) -> dict[str, int]:
    """Return the amounts in a list of resources as numbers, with memory in MiB. Leave out invalid entries."""
    amounts = {}
    for part in _parts(text):
        with suppress(ValueError):
            kind, _, amount = tres_limits(part).partition("=")
            amounts[kind] = int(amount.removesuffix("M"))
    return amounts


def _tres(text: str, amount_pattern: str, normalize_amount: Callable[[str, str], str]) -> str:
    amounts = parse_tres(text)
    if not amounts or not all(
        re.fullmatch(_TRES, kind) and re.fullmatch(amount_pattern, amount) for kind, amount in amounts.items()
    ):
        raise ValueError(
            "not a valid list of resources; write resources with their amounts, such as cpu=100,gres/npu=8"
        )
    return ",".join(f"{kind}={normalize_amount(kind, amount)}" for kind, amount in sorted(amounts.items()))


def fairshare(text: str) -> str:
    """Normalize the `Fairshare` value of an account or user, which is a number or the word "parent"."""
    return "parent" if text.lower() == "parent" else count(text)


def free_text(text: str) -> str:
    """Normalize the description or the organization of an account.

    Spaces are allowed here, because the text is only passed to sacctmgr and is never written to slurm.conf.
    """
    # Slurm's database would store any character outside ASCII as "?".
    if not re.fullmatch(r"\w[\w .,:/()+-]{0,199}", text, re.ASCII):
        raise ValueError(
            "not a valid text; write one line of at most 200 characters, using only Latin letters, "
            "digits, spaces and .,:/()+-"
        )
    return text.rstrip().lower()


def _parts(text: str) -> list[str]:
    return [part.strip(" ") for part in text.split(",") if part.strip(" ")]
