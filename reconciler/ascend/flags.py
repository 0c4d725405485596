"""The flags of MindCluster's components, with each flag's valid values and the releases that have the flag.

For Volcano, the flags are the `init-params` of its scheduler configuration.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

Release = tuple[int, int]
FlagValue = bool | int | float | str
VERSION = r"v?([0-9]{1,3})\.([0-9]{1,3})(\.[0-9A-Za-z][-.0-9A-Za-z]*)?"


class Flag(NamedTuple):
    """The definition of one command-line flag of a component: the default and the valid values.

    The definition applies from the release `since` up to, but not including, the release `before`.
    """

    name: str
    default: FlagValue  # its type is also the flag's type
    low: float | None = None
    high: int | None = None
    since: Release = (0, 0)
    before: Release = (1000, 0)
    choices: tuple[str, ...] = ()
    lenient: bool = False  # if the value is invalid, the program uses the default and does not exit

    @property
    def allowed(self) -> str:
        """A description of the valid values, such as "a whole number from 3 to 60"."""
        if self.choices:
            return f"one of {', '.join(self.choices)}"
        if isinstance(self.default, bool):
            return "true or false"
        if isinstance(self.default, str):
            return "text"
        number = "a number" if isinstance(self.default, float) else "a whole number"
        return f"{number} from {self.low} " + ("up" if self.high is None else f"to {self.high}")

    def read(self, text: str) -> FlagValue | None:
        """Parse a value of this flag in the same way as the component does.

        Return None if the value has the wrong type or is out of range.
        """
        if isinstance(self.default, str):
            return text if text in self.choices or not self.choices else None
        if isinstance(self.default, bool):
            return _BOOLEANS.get(text)
        fraction = r"(\.[0-9]+)?" if isinstance(self.default, float) else ""
        if not re.fullmatch(rf"[-+]?[0-9]{{1,18}}{fraction}", text):
            return None
        number = type(self.default)(text)
        in_range = (self.low is None or number >= self.low) and (self.high is None or number <= self.high)
        return number if in_range else None


_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), True),
    **dict.fromkeys(("0", "f", "F", "false", "FALSE", "False"), False),
}


def release_of(version: str) -> Release:
    """Return the major and minor number of a valid version, such as (7, 3) for v7.3.0."""
    match = re.fullmatch(VERSION, version)
    assert match
    return int(match[1]), int(match[2])


def format_value(value: FlagValue) -> str:
    """Return a flag's value as text for a command line."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def definitions(flags: Sequence[Flag], name: str, release: Release | None = None) -> list[Flag]:
    """Return the definitions of the flag `name` in `release`, or in all releases if `release` is None."""
    return [
        flag
        for flag in flags
        if flag.name == name and (release is None or flag.since <= release < flag.before)
    ]


def _logging_flags(log_file: str, since: Release = (0, 0)) -> tuple[Flag, ...]:
    return (
        Flag("logFile", f"/var/log/mindx-dl/{log_file}"),
        Flag("logLevel", 0, -1, 3, since),
        Flag("maxAge", 7, 7, 700),
        Flag("maxBackups", 30, 1, 30),
    )


_RESET_TIMEOUT = Flag("deviceResetTimeout", 60, 10, 600, (7, 1))

DEVICE_PLUGIN = (
    Flag("logLevel", 0, -1, 5, before=(3, 0)),
    *_logging_flags("devicePlugin/devicePlugin.log", (3, 0)),
    Flag("volcanoType", False),
    Flag("useAscendDocker", True, before=(26, 1)),
    Flag("autoStowing", True),
    Flag("fdFlag", False),
    Flag("edgeLogFile", "/var/alog/AtlasEdge_log/devicePlugin.log"),
    Flag("listWatchPeriod", 5, 3, 60, before=(7, 1)),
    Flag("listWatchPeriod", 5, 3, 1800, (7, 1)),
    Flag("mode", "", before=(3, 0), choices=("ascend310", "ascend710", "ascend910")),
    Flag("mode", "", since=(3, 0), before=(5, 0)),  # these releases use other names for the chips
    Flag("isCompress", False, before=(3, 0)),
    Flag("presetVirtualDevice", True, since=(3, 0)),
    Flag("use310PMixedInsert", False, since=(5, 0)),
    Flag("hotReset", -1, -1, 2, (5, 0)),
    Flag("shareDevCount", 1, 1, 100, (5, 0)),
    Flag("linkdownTimeout", 30, 1, 30, (5, 0)),
    Flag("checkCachedPods", True, since=(5, 0)),
    Flag("dealWatchHandler", False, since=(6, 0)),
    Flag("enableSlowNode", False, since=(6, 0)),
    Flag("thirdPartyScanDelay", 300, 0, None, (7, 0)),
    _RESET_TIMEOUT,
)
OPERATOR = (
    *_logging_flags("ascend-operator/ascend-operator.log"),
    Flag("enableGangScheduling", True),
    Flag("isCompress", False),
    Flag("kubeconfig", ""),
    Flag("kubeApiQps", 50.0, 0.001, 10_000, (6, 0), lenient=True),
    Flag("kubeApiBurst", 100, 1, 10_000, (6, 0), lenient=True),
)
CLUSTERD = (*_logging_flags("clusterd/clusterd.log"), Flag("useProxy", False, since=(7, 2)))
NODED = (
    *_logging_flags("noded/noded.log"),
    Flag("reportInterval", 5, 1, 300, (6, 0)),
    Flag("monitorPeriod", 60, 60, 600, (6, 0)),
    Flag("resultMaxAge", 7, 7, 700, (7, 0)),
    _RESET_TIMEOUT,
)
VOLCANO = tuple(
    flag._replace(lenient=True)
    for flag in (
        Flag("grace-over-time", 900, 2, 3600),
        Flag("presetVirtualDevice", False),  # the vendor's manifest sets this explicitly
        Flag("useClusterInfoManager", True),
        Flag("self-maintain-available-card", True),
        Flag("forceEnqueue", True),
        Flag("nslb-version", "1.0", choices=("1.0", "2.0")),
        Flag("shared-tor-num", 2, 1, 2),
        Flag("super-pod-size", 48, 1),
        Flag("reserve-nodes", 2, 0),
    )
)
# Volcano's scheduler reads these init-params only when it starts. It reloads the others when they change.
READ_AT_START = (
    "useClusterInfoManager",
    "self-maintain-available-card",
    "forceEnqueue",
    "nslb-version",
    "shared-tor-num",
)
