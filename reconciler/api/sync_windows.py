"""The `syncWindows` of reconciler.yaml: the times at which new commits may be applied.

The rules are those of Argo CD. An active deny window wins. If there are allow windows, one must be active.
A window's schedule and its duration both follow the wall clock of its time zone.
"""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, field_validator, model_validator

from reconciler.api.cron import Schedule
from reconciler.api.models import StrictModel
from reconciler.api.value_types import parse_duration
from reconciler.core.wording import close_match, join_with_and

_MAX_DURATION_HOURS = 2_500_000  # about the most that Argo CD can read
_MAX_SEARCH_STEPS = 800  # one step covers a day or more, unless several windows take turns within a day
_ARGO_CD_FIELDS = ("applications", "namespaces", "clusters", "andOperator", "manualSync", "syncOverrun")

_schedule = lru_cache(maxsize=256)(Schedule)


class SyncWindow(StrictModel):
    """A recurring period in which new commits are allowed, or are held back."""

    kind: Literal["allow", "deny"] = Field(
        description=(
            "With `deny`, new commits are held back during the window. With `allow`, they are held back "
            "outside all allow windows."
        )
    )
    schedule: str = Field(description='When the window begins, as a cron line such as "0 18 * * FRI".')
    duration: str = Field(description="How long the window lasts, such as 30m, 8h or 3d.")
    time_zone: str = Field(default="UTC", description="The schedule's time zone, such as Asia/Shanghai.")
    description: Annotated[str, Field(max_length=255)] = Field(
        default="", description="Why the window exists. Messages about a commit that is held back show this."
    )

    @model_validator(mode="before")
    @classmethod
    def _check_argo_cd_fields(cls, window: Any) -> Any:
        if isinstance(window, dict) and (fields := [name for name in _ARGO_CD_FIELDS if name in window]):
            raise ValueError(
                "a window applies to the whole application, and to `sync` as well as `run`; "
                f"remove Argo CD's {join_with_and(fields)}"
            )
        return window

    @field_validator("kind", mode="before")
    @classmethod
    def _check_kind(cls, kind: Any) -> Any:
        if kind not in ("allow", "deny"):
            raise ValueError(f'"{kind}" is not a kind of window; write allow or deny')
        return kind

    @field_validator("schedule")
    @classmethod
    def _check_schedule(cls, schedule: str) -> str:
        _schedule(schedule)
        return schedule

    @field_validator("duration", mode="before")
    @classmethod
    def _check_duration(cls, duration: Any) -> Any:
        advice = "write a number and a unit, such as 30m, 8h, 1h30m or 3d"
        try:
            seconds = parse_duration(duration)
        except ValueError:
            raise ValueError(f'"{duration}" is not a valid duration; {advice}') from None
        if not str(duration)[-1].isalpha():  # elsewhere that means seconds, but no window is meant that way
            raise ValueError(f'"{duration}" has no unit; {advice}')
        if not 1 <= seconds <= _MAX_DURATION_HOURS * 3600:
            raise ValueError(f'"{duration}" is out of range; write from 1s to {_MAX_DURATION_HOURS}h')
        return duration

    @field_validator("time_zone")
    @classmethod
    def _check_time_zone(cls, name: str) -> str:
        name = name or "UTC"
        if not _is_time_zone(name):
            known = available_timezones() - {"localtime"}
            cities = {zone.rpartition("/")[2]: zone for zone in sorted(known)}
            similar = close_match(name, known) or cities.get(close_match(name, cities) or "")
            # Etc/GMT+8 looks like GMT+8, but is 8 hours behind UTC.
            is_offset = any(character.isdigit() for character in name)
            advice = (
                f"did you mean {similar}?"
                if similar and not is_offset
                else "write a name from the IANA database, such as Asia/Shanghai or UTC"
            )
            raise ValueError(f'"{name}" is not a known time zone; {advice}')
        return name

    def __str__(self) -> str:
        purpose = f" ({' '.join(self.description.split())})" if self.description else ""
        return f'{self.kind} window "{self.schedule}" for {self.duration} in {self.time_zone}{purpose}'

    def active_until(self, now: float) -> float | None:
        """Return a time until which the window stays active, or None if it is not active at `now`."""
        duration = timedelta(seconds=parse_duration(self.duration))
        end = _schedule(self.schedule).run_end(self._wall_clock(now), duration)
        return self._when_clock_reaches(end, now) if end else None

    def inactive_until(self, now: float) -> float:
        """Return a time until which the window, which is not active at `now`, stays inactive."""
        return self._when_clock_reaches(_schedule(self.schedule).next_after(self._wall_clock(now)), now)

    def _wall_clock(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, ZoneInfo(self.time_zone)).replace(tzinfo=None)

    def _when_clock_reaches(self, wall_clock: datetime, now: float) -> float:
        """Return when the zone's clock shows `wall_clock`, or when the clock is changed, if that is first."""
        zone = ZoneInfo(self.time_zone)
        offset = datetime.fromtimestamp(now, zone).utcoffset() or timedelta()
        reached = (wall_clock - offset).replace(tzinfo=UTC).timestamp()
        seconds = range(int(now) + 1, int(reached) + 1)

        def is_changed(moment: int) -> bool:
            return datetime.fromtimestamp(moment, zone).utcoffset() != offset

        if seconds and is_changed(seconds[-1]):
            return seconds[bisect_left(seconds, True, key=is_changed)]
        return reached


def _is_time_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return name != "localtime"  # it would differ from one machine to the next


class Freeze(NamedTuple):
    """A period in which the sync windows hold new commits back."""

    reason: str
    until: float | None  # None if the windows do not open in the foreseeable future

    def __str__(self) -> str:
        if self.until is None:
            return f"until a commit changes syncWindows, because {self.reason}"
        return f"until {datetime.fromtimestamp(self.until, UTC):%Y-%m-%d %H:%M:%S} UTC, because {self.reason}"


def freeze_at(windows: Sequence[SyncWindow], now: float) -> Freeze | None:
    """Return why and until when `windows` hold new commits back at `now`, or None if they do not."""
    moment = _closed_until(windows, now)
    if moment is None:
        return None
    denying = next((window for window in windows if window.kind == "deny" and window.active_until(now)), None)
    allowing = [window for window in windows if window.kind == "allow"]
    if denying:
        reason = f"the {denying} is active"
    elif len(allowing) == 1:
        reason = f"the {allowing[0]} is not active"
    else:
        reason = f"none of the {len(allowing)} allow windows is active"
    return Freeze(reason, _opening(tuple(windows), moment))


@lru_cache(maxsize=16)  # the loop asks at each pass, and `start` seldom changes
def _opening(windows: tuple[SyncWindow, ...], start: float) -> float | None:
    """Return the first time from `start` on at which the windows are open, or None if none is found."""
    moment = start
    for _ in range(_MAX_SEARCH_STEPS):
        try:
            later = _closed_until(windows, moment)
        except (OverflowError, ValueError):  # the search has passed the year 9999
            return None
        if later is None:
            return moment
        moment = later
    return None


def _closed_until(windows: Sequence[SyncWindow], now: float) -> float | None:
    """Return a time until which the windows stay closed, or None if they are open at `now`."""
    ends = [end for window in windows if window.kind == "deny" and (end := window.active_until(now))]
    allowing = [window for window in windows if window.kind == "allow"]
    if allowing and not any(window.active_until(now) for window in allowing):
        ends.append(min(window.inactive_until(now) for window in allowing))
    return max(ends, default=None)
