"""One spelling for each value, whether git, a file or Slurm's read-back gives it.

Each function raises ValueError, with advice, for what Slurm would not take. What it returns is one word.
"""

import re
from collections.abc import Callable

Form = Callable[[str], str]

UNLIMITED, NONE = "UNLIMITED", "none"
MULTIFACTOR = "priority/multifactor"

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}"
_TRES = r"[a-z]+(/[a-z0-9_][a-z0-9_.:-]{0,63})?"
_DIGITS = "([0-9]{1,9})"
_TIMES = (  # each with the seconds that its numbers stand for
    (_DIGITS, (60,)),
    (f"{_DIGITS}:{_DIGITS}", (60, 1)),
    (f"{_DIGITS}:{_DIGITS}:{_DIGITS}", (3600, 60, 1)),
    (f"{_DIGITS}-{_DIGITS}(?::{_DIGITS}(?::{_DIGITS})?)?", (86400, 3600, 60, 1)),
)
_LONGEST_TIME = 2**31 - 60
_IMPLIES = {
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
    if not re.fullmatch(_NAME, text):
        raise ValueError("use at most 64 letters, digits, '_', '.' and '-', with no '.' or '-' first")
    return text


def lower_name(text: str) -> str:
    return name(text).lower()


def names(text: str) -> str:
    return ",".join(sorted({lower_name(each) for each in _parts(text)}))


def seconds_of(text: str) -> int | None:
    """None for no limit."""
    if text.upper() in ("-1", "INFINITE", UNLIMITED, "NONE"):
        return None
    for pattern, units in _TIMES:
        if match := re.fullmatch(pattern, text):
            seconds = sum(int(number or 0) * unit for number, unit in zip(match.groups(), units, strict=True))
            if seconds <= _LONGEST_TIME:
                return seconds
    raise ValueError('write minutes, "HH:MM:SS", "DAYS-HH:MM:SS" or UNLIMITED')


def _clock(seconds: int) -> str:
    days, rest = divmod(seconds, 86400)
    return f"{days}-" * bool(days) + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def time_limit(text: str) -> str:
    seconds = seconds_of(text)
    return UNLIMITED if seconds is None else _clock(seconds + -seconds % 60)


def exempt_time(text: str) -> str:
    seconds = seconds_of(text)
    return "-1" if seconds is None else _clock(seconds)


def number(largest: int) -> Form:
    def form(text: str) -> str:
        match = re.fullmatch("(0[0-7]{0,12}|[1-9][0-9]{0,10})([kK]?)", text)
        value = int(match[1], 8 if text[0] == "0" else 10) * (1024 if match[2] else 1) if match else -1
        if not 0 <= value <= largest:
            raise ValueError(f"write a whole number from 0 to {largest}")
        return str(value)

    return form


weight, count, tier = number(2**32 - 3), number(2**31 - 2), number(65533)


def one_of(*choices: str) -> Form:
    """A plugin may be named without its kind."""

    def form(text: str) -> str:
        for each in choices:
            if text.lower() in (each.lower(), each.rpartition("/")[2].lower()):
                return each
        raise ValueError(f"use one of {', '.join(choices)}")

    return form


priority_type = one_of("priority/basic", MULTIFACTOR)
preempt_type = one_of("preempt/none", "preempt/partition_prio", "preempt/qos")
partition_state = one_of("UP", "DOWN", "DRAIN", "INACTIVE")


def yes_or_no(text: str) -> str:
    return "YES" if text.lower() in ("yes", "true", "1", "up") else "NO"


def preempt_mode(text: str) -> str:
    words = set(_parts(text.upper()))
    actions = words - {"GANG", "WITHIN"}
    if not words or len(actions) > 1 or not actions <= {"OFF", "CANCEL", "REQUEUE", "SUSPEND"}:
        raise ValueError("write OFF, CANCEL, REQUEUE, GANG or SUSPEND,GANG")
    return ",".join(sorted(words - {"OFF"})) or "OFF"


def own_preempt_mode(text: str) -> str:
    """A partition's. Slurm shows the cluster's GANG with it."""
    return ",".join(each for each in preempt_mode(text).split(",") if each not in ("GANG", "WITHIN")) or "OFF"


def enforcement(text: str) -> str:
    words = [each for word in _parts(text.lower()) for each in _ENFORCE_ALIASES.get(word, (word,))]
    if words in ([], [NONE], ["0"]):
        return NONE
    if not set(words) <= _IMPLIES.keys():
        raise ValueError(f"write none, all, or some of {', '.join(_IMPLIES)}, with commas between")
    return ",".join(sorted({each for word in words for each in (word, *_IMPLIES[word])}))


def over_subscribe(text: str) -> str:
    match = re.fullmatch("NO|EXCLUSIVE|(YES|FORCE)(?::([1-9][0-9]{0,3}))?", text.upper())
    if not match:
        raise ValueError("write NO, EXCLUSIVE, YES or FORCE, the last two with a count such as FORCE:2")
    jobs = match[2] or "4"
    return "NO" if (match[1], jobs) == ("YES", "1") else f"{match[1]}:{jobs}" if match[1] else match[0]


def tres_of(text: str) -> dict[str, str]:
    return dict(each.partition("=")[::2] for each in _parts(text.lower()))


def tres_weights(text: str) -> str:
    return _tres(text, r"[0-9]{1,10}(\.[0-9]{1,6})?[kmgtp]?", lambda _, amount: amount.upper())


def tres_limits(text: str) -> str:
    def exact(kind: str, amount: str) -> str:
        digits, unit = amount.rstrip("kmgtp"), amount.lstrip("0123456789.")
        if kind != "mem":
            return str(round(float(digits) * 1024 ** (" kmgtp".index(unit or " "))))
        if unit not in _MEBIBYTES:
            raise ValueError("write mem in M, G, T or P")
        return f"{round(float(digits) * _MEBIBYTES[unit])}M"

    return _tres(text, r"[0-9]{1,12}(\.[0-9]{1,2})?[kmgtp]?", exact)


def _tres(text: str, amount: str, spelt: Callable[[str, str], str]) -> str:
    pairs = tres_of(text)
    if not pairs or not all(re.fullmatch(_TRES, k) and re.fullmatch(amount, v) for k, v in pairs.items()):
        raise ValueError("write resources with their numbers, such as cpu=100,gres/npu=8")
    return ",".join(f"{kind}={spelt(kind, each)}" for kind, each in sorted(pairs.items()))


def fairshare(text: str) -> str:
    return "parent" if text.lower() == "parent" else count(text)


def prose(text: str) -> str:
    """The one form with spaces. It goes to sacctmgr as one argument, and into no file."""
    if not re.fullmatch(r"\w[\w .,:/()+-]{0,199}", text, re.ASCII):  # its database would store others as "?"
        raise ValueError("write one line of at most 200 Latin letters, digits, spaces and .,:/()+-")
    return text.rstrip().lower()


def _parts(text: str) -> list[str]:
    return [each.strip(" ") for each in text.split(",") if each.strip(" ")]
