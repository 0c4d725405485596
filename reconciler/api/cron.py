"""Cron schedules in the dialect of Argo CD's sync windows.

All times here are wall-clock times without a zone.
"""

import re
from datetime import datetime, timedelta
from itertools import pairwise

from cronsim import CronSim, CronSimError

_EXAMPLE = 'such as "0 18 * * FRI"'
_DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
# For each field: its name, its first and last value, and how the values are described.
_FIELDS = (
    ("minute", 0, 59, "0-59"),
    ("hour", 0, 23, "0-23"),
    ("day of the month", 1, 31, "1-31"),
    ("month", 1, 12, "1-12 or JAN-DEC"),
    ("day of the week", 0, 6, "0-7 or SUN-SAT"),
)
_VALUE = "[0-9]{1,4}|[A-Z]{3}"
_TERM = re.compile(rf"(?:[*?]|(?P<first>{_VALUE})(?:-(?P<last>{_VALUE}))?)(?:/(?P<step>[0-9]{{1,4}}))?")
_ANY_TIME = datetime.fromisoformat("2000-01-01")


class Schedule:
    """The times at which a cron line fires."""

    def __init__(self, text: str) -> None:
        """Parse a cron line. Raise a ValueError that says how to fix the line if it is invalid."""
        line = _DESCRIPTORS.get(text.strip().lower(), text.strip())
        if line.startswith("@"):
            raise ValueError(f'"{text}" is not a known schedule; write five fields, {_EXAMPLE}')
        if line.startswith(("TZ=", "CRON_TZ=")):
            raise ValueError(f'"{text}" begins with a time zone; move the zone to the field timeZone')
        fields = line.split()
        if len(fields) != len(_FIELDS):
            raise ValueError(
                f'"{text}" does not have five fields; write the minute, hour, day of the month, month and '
                f"day of the week, {_EXAMPLE}"
            )
        self._line = " ".join(_translate_field(text, index, field) for index, field in enumerate(fields))
        try:
            parsed = CronSim(self._line, _ANY_TIME)
        except CronSimError:  # each field is valid by itself
            raise ValueError(
                f'"{text}" never fires, because none of its months has that day; correct the day or the month'
            ) from None
        times = sorted(
            timedelta(hours=hour, minutes=minute) for hour in parsed.hours for minute in parsed.minutes
        )
        self._last_time_of_day = times[-1]
        self._longest_gap_in_day = max(
            (later - earlier for earlier, later in pairwise(times)), default=timedelta()
        )

    def next_after(self, moment: datetime) -> datetime:
        """Return the first time after `moment` at which the schedule fires."""
        return next(CronSim(self._line, moment))

    def run_end(self, moment: datetime, duration: timedelta) -> datetime | None:
        """Return a time until which runs of `duration` cover all time from `moment` on, or None if none does.

        A run begins each time that the schedule fires. Another run may cover the returned time.
        """
        just_after = moment.replace(second=1, microsecond=0)
        start = next(CronSim(self._line, just_after, reverse=True))
        if start + duration <= moment:
            return None
        if duration >= self._longest_gap_in_day:  # each of the day's runs lasts until the next one begins
            start = start.replace(hour=0, minute=0) + self._last_time_of_day
        return start + duration


def _translate_field(text: str, index: int, field: str) -> str:
    """Check one field of the cron line `text`, and return it in the form in which cronsim reads it alike.

    If both day fields are restricted, a day has to match only one of them. For Argo CD, `*/2` restricts a
    field and `1,*` does not. For cronsim, only a leading `*` decides that.
    """
    try:
        terms = [_translate_term(index, term) for term in field.upper().split(",")]
    except (ValueError, CronSimError):
        name, _, _, allowed = _FIELDS[index]
        raise ValueError(
            f'"{text}" has an invalid {name}, {field}; write *, or values in {allowed} as a list (1,3), '
            "a range from low to high (1-5) or a step (*/2)"
        ) from None
    return "*" if "*" in terms else ",".join(terms)


def _translate_term(index: int, term: str) -> str:
    """Return `*`, or the numbers that one item of a list stands for, in the field at `index`."""
    _, lowest, highest, _ = _FIELDS[index]
    match = _TERM.fullmatch(term)
    if match is None:
        raise ValueError(term)
    first, last, step = match.groups()
    if first is None and int(step or 1) == 1:
        return "*"
    # cronsim would continue a step from a single day of the week up to 7, which is Sunday again.
    line = ["*"] * len(_FIELDS)
    line[index] = f"{first or lowest}-{last or (highest if step else first)}"
    parsed = CronSim(" ".join(line), _ANY_TIME)
    values = (parsed.minutes, parsed.hours, parsed.days, parsed.months, parsed.weekdays)[index]
    return ",".join(map(str, sorted(values)[:: int(step or 1)]))
