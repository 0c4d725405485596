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
(
    MANUALLY_SEPARATE,
    SEPARATE,
    PRE_SEPARATE,
    RESTART,
    FREE_RESTART,
    RESTART_BUSINESS,
    RESTART_REQUEST,
    SUB_HEALTH,
    NOT_HANDLE,
) = LEVELS

NO_FAULT = ("NormalNPU", "NormalNetwork")


def severity(level: str) -> int:
    """Higher is worse. A level that we do not know is below all that we do."""
    return len(LEVELS) - LEVELS.index(level) if level in LEVELS else 0
