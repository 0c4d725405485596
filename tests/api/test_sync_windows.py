"""When the sync windows are closed, and what a mistake in them is reported as."""

import zoneinfo
from datetime import UTC, datetime

import pytest

from reconciler.api.sync_windows import SyncWindow, freeze_at
from tests.support.objects import config_map


def window(kind, schedule, duration, zone="UTC"):
    return SyncWindow(kind=kind, schedule=schedule, duration=duration, timeZone=zone)


def opening(windows, now):
    """When the windows open, in UTC: "open" if they are, and "never" if they will not."""
    freeze = freeze_at(windows, datetime.fromisoformat(now).replace(tzinfo=UTC).timestamp())
    if freeze is None:
        return "open"
    return f"{datetime.fromtimestamp(freeze.until, UTC):%Y-%m-%d %H:%M}" if freeze.until else "never"


WEEKEND = window("deny", "0 18 * * FRI", "62h")
OFFICE_HOURS = window("allow", "0 9 * * mon-fri", "8h")
NIGHT = window("allow", "0 2 * * *", "1h")


# 1 January 2027 is a Friday.
@pytest.mark.parametrize(
    ("windows", "now", "expected"),
    [
        ([], "2027-01-01 18:00", "open"),
        ([WEEKEND], "2027-01-01 17:59:59.9", "open"),
        ([WEEKEND], "2027-01-01 18:00", "2027-01-04 08:00"),
        ([WEEKEND], "2027-01-04 07:59:59.9", "2027-01-04 08:00"),
        ([WEEKEND], "2027-01-04 08:00", "open"),
        ([OFFICE_HOURS], "2027-01-01 09:00", "open"),
        ([OFFICE_HOURS], "2027-01-01 17:00", "2027-01-04 09:00"),
        ([OFFICE_HOURS, NIGHT], "2027-01-02 02:30", "open"),
        ([OFFICE_HOURS, NIGHT], "2027-01-01 17:00", "2027-01-02 02:00"),
        ([OFFICE_HOURS, NIGHT, WEEKEND], "2027-01-02 02:30", "2027-01-04 09:00"),
        ([OFFICE_HOURS, window("deny", "0 0 24 12 *", "12d")], "2026-12-30 10:00", "2027-01-05 09:00"),
        ([window("deny", "0 9-17 * * *", "2h")], "2027-01-01 09:30", "2027-01-01 19:00"),
        ([window("deny", "0 9,10,15 * * *", "90m")], "2027-01-01 09:30", "2027-01-01 11:30"),
        ([window("deny", "* * * 12 *", "1m")], "2026-12-01 00:00", "2027-01-01 00:00"),
        ([window("deny", "* * * * *", "1m")], "2027-01-01 00:00", "never"),
        ([window("deny", "@daily", "2500000h")], "2027-01-01 00:00", "never"),
        ([NIGHT, window("deny", "0 1 * * *", "3h")], "2027-01-01 00:00", "never"),
        ([window("deny", "0 0 * * *", "8h", "Asia/Shanghai")], "2027-01-01 17:00", "2027-01-02 00:00"),
    ],
)
def test_deny_wins_and_an_allow_window_closes_all_other_times(windows, now, expected):
    assert opening(windows, now) == expected


@pytest.mark.parametrize(
    ("schedule", "day"),
    [
        ("@weekly", "2027-01-03"),
        ("0 0 ? * 7", "2027-01-03"),
        ("0 0 1 Mar ?", "2027-03-01"),
        ("0 0 29 2 *", "2028-02-29"),
        ("0 0 20 * MON", "2027-01-04"),  # either day field may match
        ("0 0 */10 * MON", "2027-01-04"),  # a step restricts a field
        ("0 0 2,* * MON", "2027-01-04"),  # a * anywhere in a list does not
        ("0 0 * * 1/2", "2027-01-04"),  # Monday, Wednesday and Friday, but not Sunday
        ("0 0 * * THU-4/2", "2027-01-07"),
    ],
)
def test_a_schedule_means_what_it_means_to_argo_cd(schedule, day):
    assert opening([window("allow", schedule, "1h")], "2027-01-01 12:00") == f"{day} 00:00"


# New York skips 02:00-03:00 on 14 March 2027 (07:00 UTC), and repeats 01:00-02:00 on 7 November (06:00 UTC).
@pytest.mark.parametrize(
    ("kind", "schedule", "duration", "now", "expected"),
    [
        ("deny", "0 22 * * *", "8h", "2027-03-14 04:00", "2027-03-14 10:00"),
        ("deny", "0 22 * * *", "8h", "2027-11-07 04:00", "2027-11-07 11:00"),
        ("allow", "0 9 * * *", "1h", "2027-03-13 20:00", "2027-03-14 13:00"),
        ("allow", "30 2 * * *", "1h", "2027-03-14 05:00", "2027-03-14 07:00"),
        ("allow", "0 2 * * *", "30m", "2027-03-14 05:00", "2027-03-15 06:00"),
        ("allow", "0 1 * * *", "30m", "2027-11-07 05:40", "2027-11-07 06:00"),
    ],
)
def test_a_window_follows_the_wall_clock_through_daylight_saving(kind, schedule, duration, now, expected):
    assert opening([window(kind, schedule, duration, "America/New_York")], now) == expected


def test_time_zones_work_on_a_system_without_a_zone_database():
    zoneinfo.reset_tzpath([])
    zoneinfo.ZoneInfo.clear_cache()
    try:
        windows = [window("deny", "@daily", "8h", "Asia/Kathmandu")]
        assert opening(windows, "2027-01-01 20:00") == "2027-01-02 02:15"
    finally:
        zoneinfo.reset_tzpath()


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("kind", "block", '"block" is not a kind of window; write allow or deny'),
        ("schedule", '"0 18 * *"', '"0 18 * *" does not have five fields; write the minute'),
        ("schedule", '"0 0 18 * * 5"', "does not have five fields"),
        ("schedule", '"* 7-24 * * *"', "has an invalid hour, 7-24; write *, or values in 0-23"),
        ("schedule", '"0 0 * * FRI-MON"', "has an invalid day of the week, FRI-MON"),
        ("schedule", '"*/0 * * * *"', "has an invalid minute, */0"),
        ("schedule", '"0 0 L * *"', "has an invalid day of the month, L"),
        ("schedule", '"0 0 30 2 *"', '"0 0 30 2 *" never fires'),
        ("schedule", '"@every 1h"', '"@every 1h" is not a known schedule'),
        ("schedule", '"CRON_TZ=UTC 0 0 * * *"', "move the zone to the field timeZone"),
        ("duration", "8", '"8" has no unit; write a number and a unit'),
        ("duration", "2 days", '"2 days" is not a valid duration'),
        ("duration", "-1h", '"-1h" is not a valid duration'),
        ("duration", "0s", '"0s" is out of range'),
        ("duration", "999999999d", '"999999999d" is out of range'),
        ("timeZone", "Asia/Shangai", '"Asia/Shangai" is not a known time zone; did you mean Asia/Shanghai?'),
        ("timeZone", "Berlin", "did you mean Europe/Berlin?"),
        ("timeZone", "GMT+8", "write a name from the IANA database"),
        ("timeZone", "Asia", '"Asia" is not a known time zone'),
        ("timeZone", "../UTC", '"../UTC" is not a known time zone'),
        ("timeZone", "localtime", '"localtime" is not a known time zone'),
    ],
)
def test_a_mistake_gets_its_file_line_value_and_fix(cli, repo, field, value, expected):
    fields = {"kind": "deny", "schedule": '"@daily"', "duration": "1h", "timeZone": "UTC"} | {field: value}
    text = "syncWindows:\n-\n" + "".join(f"  {name}: {written}\n" for name, written in fields.items())
    repo.write("a.yaml", config_map("a")).write("reconciler.yaml", text)
    error = " ".join(cli("validate", repo).expect(2).err.split())
    assert f"reconciler.yaml:{3 + list(fields).index(field)}: syncWindows[0].{field}: " in error
    assert expected in error


def test_the_selectors_of_a_window_that_is_copied_from_argo_cd_are_not_ignored(cli, repo):
    copied = {"kind": "deny", "schedule": "@daily", "duration": "1h", "namespaces": ["a"], "manualSync": True}
    repo.write("a.yaml", config_map("a")).write("reconciler.yaml", {"syncWindows": [copied]})
    error = " ".join(cli("validate", repo).expect(2).err.split())
    assert "remove Argo CD's namespaces and manualSync" in error
