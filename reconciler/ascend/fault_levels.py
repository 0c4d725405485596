"""The Device Plugin's fault levels."""

from typing import Literal, get_args

Level = Literal[  # worst first
    "ManuallySeparateNPU",
    "SeparateNPU",
    "PreSeparateNPU",
    "RestartNPU",
    "FreeRestartNPU",
    "RestartBusiness",
    "RestartRequest",
    "SubHealthFault",
    "NotHandleFault",
]
LEVELS: tuple[Level, ...] = get_args(Level)

MANUALLY_SEPARATE: Level = "ManuallySeparateNPU"
SEPARATE: Level = "SeparateNPU"
PRE_SEPARATE: Level = "PreSeparateNPU"
RESTART: Level = "RestartNPU"
FREE_RESTART: Level = "FreeRestartNPU"
RESTART_BUSINESS: Level = "RestartBusiness"
RESTART_REQUEST: Level = "RestartRequest"
SUB_HEALTH: Level = "SubHealthFault"
NOT_HANDLE: Level = "NotHandleFault"

NO_FAULT = ("NormalNPU", "NormalNetwork")


def severity(level: str) -> int:
    """Return a number for sorting fault levels: the more serious the level, the higher the number.

    An unknown level gets 0, which is lower than all known levels.
    """
    return len(LEVELS) - LEVELS.index(level) if level in LEVELS else 0
