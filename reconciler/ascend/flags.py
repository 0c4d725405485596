"""The flags of MindCluster's components, with each flag's valid values and the releases that have the flag.

For Volcano, the flags are the `init-params` of its scheduler configuration.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reconciler.ascend.releases import V26_0, V26_1, Release

FlagValue = bool | int | float | str
VERSION = r"v?([0-9]{1,3})\.([0-9]{1,3})(\.[0-9A-Za-z][-.0-9A-Za-z]*)?"

HEALTHZ, HEALTHZ_PORT = "enable-healthz", "healthz-address"  # the server that the liveness probe asks
TLS_FILES = ("tls-cert-file", "tls-private-key-file")  # with both, that server uses HTTPS
SOFT_SHARE_FOLDER = "softShareDevConfigDir"  # setting it turns on soft sharing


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
        return number if in_range and (str(number) in self.choices or not self.choices) else None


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


def earliest_release(flags: Sequence[Flag], names: Iterable[str]) -> Release:
    """Return the first release that can have all the flags in `names`. Unknown flags are skipped."""
    known = filter(None, (definitions(flags, name) for name in names))
    return max((variants[0].since for variants in known), default=(0, 0))


def _common_flags(log_file: str, log_level_since: Release = (0, 0)) -> tuple[Flag, ...]:
    return (
        Flag("logFile", f"/var/log/mindx-dl/{log_file}"),
        Flag("logLevel", 0, -1, 3, log_level_since),
        Flag("maxAge", 7, 7, 700),
        Flag("maxBackups", 30, 1, 30, before=V26_1),
        Flag("maxBackups", 30, 1, 180, V26_1),
        Flag(HEALTHZ, False, since=V26_1),
        Flag(HEALTHZ_PORT, 11251, 1025, 65535, V26_1),
        *(Flag(name, "", since=V26_1) for name in TLS_FILES),
    )


_RESET_TIMEOUT = (
    Flag("deviceResetTimeout", 60, 10, 600, (7, 1), V26_1),
    Flag("deviceResetTimeout", 600, 10, 600, V26_1),
)

DEVICE_PLUGIN = (
    Flag("logLevel", 0, -1, 5, before=(3, 0)),
    *_common_flags("devicePlugin/devicePlugin.log", (3, 0)),
    Flag("volcanoType", False),
    Flag("useAscendDocker", True, before=V26_1),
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
    Flag("hotReset", -1, -1, 2, (5, 0), V26_1),
    Flag("hotReset", -1, -1, 2, V26_1, choices=("-1", "0", "2")),
    Flag("shareDevCount", 1, 1, 100, (5, 0)),
    Flag("linkdownTimeout", 30, 1, 30, (5, 0)),
    Flag("checkCachedPods", True, since=(5, 0)),
    Flag("dealWatchHandler", False, since=(6, 0)),
    Flag("enableSlowNode", False, since=(6, 0)),
    Flag("thirdPartyScanDelay", 300, 0, None, (7, 0)),
    *_RESET_TIMEOUT,
    Flag(SOFT_SHARE_FOLDER, "", since=V26_0),
    Flag("useSingleDieMode", False, since=V26_0),
)
OPERATOR = (
    *_common_flags("ascend-operator/ascend-operator.log"),
    Flag("enableGangScheduling", True),
    Flag("isCompress", False),
    Flag("kubeconfig", ""),
    Flag("kubeApiQps", 50.0, 0.001, 10_000, (6, 0), lenient=True),
    Flag("kubeApiBurst", 100, 1, 10_000, (6, 0), lenient=True),
)
CLUSTERD = (*_common_flags("clusterd/clusterd.log"), Flag("useProxy", False, since=(7, 2)))
NODED = (
    *_common_flags("noded/noded.log"),
    Flag("reportInterval", 5, 1, 300, (6, 0)),
    Flag("monitorPeriod", 60, 60, 600, (6, 0)),
    Flag("resultMaxAge", 7, 7, 700, (7, 0)),
    *_RESET_TIMEOUT,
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
        Flag("resource-level-config", "", since=V26_0),
        Flag("prefer-previous-node", False, since=V26_1),  # the vendor's manifest sets this explicitly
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
