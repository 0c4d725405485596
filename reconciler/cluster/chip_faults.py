"""What the Device Plugin's lists and fault records mean for each chip."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from reconciler.ascend import fault_levels
from reconciler.ascend.chips import chip_id
from reconciler.ascend.device_info import NETWORK, Alarm, DeviceInfo
from reconciler.cluster.effective_policy import CodeLevel
from reconciler.state.ledger import Effect, Fault

_MILD: dict[str, Effect] = {
    fault_levels.PRE_SEPARATE: "pre-separated",
    fault_levels.SUB_HEALTH: "sub-health",
    fault_levels.NOT_HANDLE: "notice",
}


def chip_faults(report: DeviceInfo, ours: Mapping[str, CodeLevel], *, duo: bool) -> Iterator[Fault]:
    alarms: dict[str, list[Alarm]] = defaultdict(list)
    for alarm in report.alarms:
        alarms[alarm.chip].append(alarm)
    for chip in sorted({*alarms, *report.unhealthy, *report.network_unhealthy, *report.recovering}):
        for alarm in alarms[chip]:
            if alarm.code:
                yield graded(alarm, report, "Device Plugin", ours.get(alarm.code))
        sibling = f"{chip.rpartition('-')[0]}-{chip_id(chip) ^ 1}"
        to_blame = sibling in report.latched or any(map(_explains, alarms.get(sibling, ())))
        neighbour = chip in report.recovering or (duo and to_blame)
        yield from _uncoded(chip, report, alarms[chip], neighbour)


def graded(alarm: Alarm, report: DeviceInfo, source: str, ours: CodeLevel | None = None) -> Fault:
    level, rule, listed = alarm.level, "", alarm.chip in report.unhealthy
    if ours and ours.level != level:  # the plugin goes by its own tables, until it reads ours
        level, rule = ours
        listed = listed or level != fault_levels.FREE_RESTART
    effect: Effect
    if alarm.category == NETWORK and not (rule and level in (fault_levels.SEPARATE, fault_levels.NOT_HANDLE)):
        barred = alarm.chip in report.network_unhealthy
        effect = "network" if barred else "sub-health" if level == fault_levels.SUB_HEALTH else "notice"
    elif level in _MILD:
        effect = _MILD[level]
    elif listed:
        effect = "unhealthy"
    else:  # the plugin spares a busy chip, or is resetting it together with its job
        effect = "pre-separated" if level == fault_levels.FREE_RESTART else "notice"
    return Fault(
        chip=alarm.chip,
        source=source,
        effect=effect,
        level=level,
        code=alarm.code,
        raised_at=alarm.raised,
        rule=rule,
    )


def _uncoded(chip: str, report: DeviceInfo, alarms: Sequence[Alarm], neighbour: bool) -> Iterator[Fault]:
    """What the lists say of a chip, where no fault code of its own accounts for it."""

    def fault(effect: Effect, level: str = "") -> Fault:
        return Fault(chip=chip, source="Device Plugin", effect=effect, level=level)

    listed = chip in report.unhealthy
    level = next((alarm.level for alarm in alarms if not alarm.code and alarm.category != NETWORK), "")
    if listed and (level == fault_levels.MANUALLY_SEPARATE or chip in report.latched):
        yield fault("latched", fault_levels.MANUALLY_SEPARATE)
    elif listed and not neighbour and not any(map(_explains, alarms)):
        yield fault(
            "pre-separated" if level == fault_levels.PRE_SEPARATE else "unhealthy",
            "" if level in (fault_levels.SUB_HEALTH, fault_levels.NOT_HANDLE) else level,
        )
    elif chip in report.recovering or (listed and not any(map(_explains, alarms))):
        yield fault("resetting")
    coded = any(alarm.code and alarm.category == NETWORK for alarm in alarms)
    if chip in report.network_unhealthy and not coded and chip not in report.recovering:
        yield fault("network")


def _explains(alarm: Alarm) -> bool:
    """Whether it is a reason for the plugin to list its chip."""
    return (
        bool(alarm.code)
        and alarm.category != NETWORK
        and alarm.level not in (fault_levels.SUB_HEALTH, fault_levels.NOT_HANDLE)
    )
