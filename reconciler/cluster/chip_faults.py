"""Converts what the Device Plugin reports about a node's chips into `Fault` objects."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from reconciler.ascend import fault_levels
from reconciler.ascend.chips import chip_id
from reconciler.ascend.device_info import NETWORK, ChipFault, DeviceInfo
from reconciler.cluster.effective_chip_policy import LevelOverride
from reconciler.state.ledger import Fault, FaultEffect

_MILD_EFFECTS: dict[str, FaultEffect] = {
    fault_levels.PRE_SEPARATE: "pre-separated",
    fault_levels.SUB_HEALTH: "sub-health",
    fault_levels.NOT_HANDLE: "notice",
}
_LEVELS_THAT_KEEP_A_CHIP_IN_USE = (fault_levels.SUB_HEALTH, fault_levels.NOT_HANDLE)


def chip_faults(
    report: DeviceInfo, overrides: Mapping[str, LevelOverride], *, is_duo: bool
) -> Iterator[Fault]:
    """Return the faults of a node's chips, from the Device Plugin's report.

    `overrides` has the fault levels that ChipPolicies set, by fault code. `is_duo` is True if each card of
    the node has two chips.
    """
    alarms: dict[str, list[ChipFault]] = defaultdict(list)
    for alarm in report.chip_faults:
        alarms[alarm.chip].append(alarm)
    for chip in sorted({*alarms, *report.unhealthy, *report.network_unhealthy, *report.recovering}):
        latches = [alarm for alarm in alarms[chip] if _is_kept_by_latch(alarm, report)]
        for alarm in alarms[chip]:
            if alarm in latches:
                yield fault_from_alarm(alarm, report, "Device Plugin").with_changes(effect="latched")
            elif alarm.code:
                yield fault_from_alarm(alarm, report, "Device Plugin", overrides.get(alarm.code))
        sibling = f"{chip.rpartition('-')[0]}-{chip_id(chip) ^ 1}"  # the other chip of a Duo card
        is_sibling_faulty = sibling in report.latched or any(
            map(_takes_chip_out_of_use, alarms.get(sibling, ()))
        )
        is_in_reset_group = chip in report.recovering or (is_duo and is_sibling_faulty)
        for fault in _faults_without_code(chip, report, alarms[chip], is_in_reset_group):
            if not (latches and fault.effect == "latched"):
                yield fault


def fault_from_alarm(
    alarm: ChipFault, report: DeviceInfo, source: str, override: LevelOverride | None = None
) -> Fault:
    """Convert `alarm`, a record with a fault code from the Device Plugin or ClusterD, into a `Fault`.

    `override` is the fault level that a ChipPolicy sets for that code, or None if no ChipPolicy sets a level.
    """
    level, policy = alarm.level, ""
    is_unhealthy = alarm.chip in report.unhealthy
    if override and override.level != level:  # the plugin uses its own tables until it has read ours
        level, policy = override
        is_unhealthy = is_unhealthy or level != fault_levels.FREE_RESTART
    overrides_network = bool(policy) and level in (fault_levels.SEPARATE, fault_levels.NOT_HANDLE)
    effect: FaultEffect
    if alarm.category == NETWORK and not overrides_network:
        effect = _network_effect(alarm.chip, level, report)
    elif level in _MILD_EFFECTS:
        effect = _MILD_EFFECTS[level]
    elif is_unhealthy:
        effect = "unhealthy"
    else:  # the plugin leaves a busy chip in use, or is resetting the chip together with its job
        effect = "pre-separated" if level == fault_levels.FREE_RESTART else "notice"
    return Fault(
        chip=alarm.chip,
        source=source,
        effect=effect,
        level=level,
        code=alarm.code,
        raised_at=alarm.raised_at,
        policy=policy,
    )


def _is_kept_by_latch(alarm: ChipFault, report: DeviceInfo) -> bool:
    """Return whether the plugin reports a code until its chip is released, even if the fault has ended."""
    return (
        (alarm.chip, alarm.code) in report.latch_codes
        and alarm.category != NETWORK
        and alarm.chip in report.unhealthy
    )


def _network_effect(chip: str, level: str, report: DeviceInfo) -> FaultEffect:
    if chip in report.network_unhealthy:
        return "network"
    return "sub-health" if level == fault_levels.SUB_HEALTH else "notice"


def _faults_without_code(
    chip: str, report: DeviceInfo, alarms: Sequence[ChipFault], is_in_reset_group: bool
) -> Iterator[Fault]:
    """Return the faults of a chip that the Device Plugin reports without a fault code.

    The plugin can list a chip as unhealthy or recovering, and give no code that explains why.
    """

    def fault(effect: FaultEffect, level: str = "") -> Fault:
        return Fault(chip=chip, source="Device Plugin", effect=effect, level=level)

    is_unhealthy = chip in report.unhealthy
    is_unexplained = is_unhealthy and not any(map(_takes_chip_out_of_use, alarms))
    level = next((alarm.level for alarm in alarms if not alarm.code and alarm.category != NETWORK), "")
    if is_unhealthy and (level == fault_levels.MANUALLY_SEPARATE or chip in report.latched):
        yield fault("latched", fault_levels.MANUALLY_SEPARATE)
    elif is_unexplained and not is_in_reset_group:
        yield fault(
            "pre-separated" if level == fault_levels.PRE_SEPARATE else "unhealthy",
            "" if level in _LEVELS_THAT_KEEP_A_CHIP_IN_USE else level,
        )
    elif is_unexplained or chip in report.recovering:
        yield fault("resetting")
    has_network_code = any(alarm.code and alarm.category == NETWORK for alarm in alarms)
    if chip in report.network_unhealthy and not has_network_code and chip not in report.recovering:
        yield fault("network")


def _takes_chip_out_of_use(alarm: ChipFault) -> bool:
    """Return whether a fault record is serious enough that the Device Plugin marks the chip unhealthy."""
    return (
        bool(alarm.code) and alarm.category != NETWORK and alarm.level not in _LEVELS_THAT_KEEP_A_CHIP_IN_USE
    )
