"""The simulated Device Plugin's view of its chips: faults, levels, manual separation and hot reset."""

import json
import time
from collections.abc import Mapping, Sequence
from random import Random

from reconciler.core.objects import dig
from reconciler.core.resources import CONFIG_MAPS, NODES
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.clock import Clock, Ticker
from reconciler.sandbox.simulated.cluster_cache import log_and_continue
from reconciler.sandbox.simulated.hardware import (
    CODE_AND_LEVELS,
    HARMLESS_LEVELS,
    FaultKind,
    FaultLocation,
    Hardware,
    InjectedFault,
    fault_patch,
)
from reconciler.sandbox.simulated.plugin_formats import LATCHED, NAME_PREFIX, NAMESPACE, Report

_FAULT_CONFIG = "mindx-dl-fault-config"
_RESETTABLE_LEVELS = ("RestartNPU", "FreeRestartNPU", "RestartBusiness", "RestartRequest")
_LATCHES_WHEN_REPEATED, _REPEAT_WINDOW = "80E01801", 86400
_BEING_RESET = InjectedFault("", "NormalNPU", 0)


class ChipHealth:
    """Follows the faults of one node's chips. The argument `busy` is the set of chips that pods use."""

    def __init__(self, client: Client, clock: Clock, hardware: Hardware, random: Random) -> None:
        self._client = client
        self._clock = clock
        self._delays = hardware.machine.delays
        self._checks = Ticker(clock, self._delays.device_info, random.uniform(0, self._delays.device_info))
        self._cleared: set[InjectedFault] = set()  # the cached Node still shows these faults for a moment
        self._latched: set[int] = set()
        self._release_at: dict[int, float] = {}
        self._reset_from: dict[int, float] = {}  # when the reset that a faulty chip needs will begin
        self._reset_until: dict[int, float] = {}
        self._levels: dict[str, str] = {}  # from the fault configuration, by code
        self.start(hardware)

    def start(self, hardware: Hardware) -> None:
        """Look for chips and faults, as the plugin does when it starts. Manual separations are kept."""
        self.chips = set(hardware.chips)
        self._faults = hardware.faults
        self._seen_at = dict.fromkeys(hardware.faults.items(), time.monotonic())
        self._last_occurrence: dict[int, float] = {}  # of the code that latches when it is repeated
        self._read_levels_at = 0.0

    async def update(self, hardware: Hardware, busy: set[int], published: Report | None) -> str | None:
        """Notice new faults and releases, and reset chips.

        Return the resourceVersion of the device-info ConfigMap if it was read, so that the next write does
        not undo an operator's edit.
        """
        if self._clock.has_reached(self._read_levels_at):
            await self._read_levels()
        if self._checks.is_due(has_work=hardware.faults != self._faults):
            self._notice(hardware.faults)
        version = await self._release(hardware, published.latched) if published and self._latched else None
        self._latched |= {
            chip for chip, fault in self._faults_of(FaultKind.CHIP).items() if fault.level == LATCHED
        }
        if hardware.machine.hot_reset:
            await self._reset(hardware, busy)
        return version

    def report(self, hardware: Hardware, busy: set[int], listed_as_busy: set[int]) -> Report:
        """Return what the plugin publishes."""
        faults = self._faults_of(FaultKind.CHIP) | self._faults_of(FaultKind.DROPPED)
        # At some levels a chip stays healthy until its pod ends, but only on an Ascend910.
        deferred_levels = {"PreSeparateNPU"}
        if hardware.machine.hot_reset:
            deferred_levels.add("FreeRestartNPU")
        spared = busy if hardware.has_training_chips else set()
        faulted = {
            chip
            for chip, fault in faults.items()
            if fault.level not in HARMLESS_LEVELS and not (fault.level in deferred_levels and chip in spared)
        }
        resetting = self._reset_until.keys() & self.chips
        unhealthy = (faulted | self._latched | resetting) & self.chips
        network = self._network_faults()
        if hardware.has_training_chips:
            faults |= dict.fromkeys(resetting, _BEING_RESET)
            network |= dict.fromkeys(resetting, _BEING_RESET)
        for chip in self._latched & self.chips:
            faults[chip] = faults.get(chip, InjectedFault("", "", 0))._replace(level=LATCHED)
        return Report(
            free=self.chips - unhealthy - listed_as_busy,
            unhealthy=unhealthy,
            network_unhealthy={chip for chip, fault in network.items() if fault.level != "NotHandleFault"},
            recovering=resetting,
            latched=self._latched - self._release_at.keys(),
            chip_faults=faults,
            network_faults=network,
            switch_fault=self._faults.get(FaultLocation(FaultKind.SWITCH)),
        )

    def _notice(self, faults: Mapping[FaultLocation, InjectedFault]) -> None:
        now = time.monotonic()
        for location, fault in faults.items() - self._seen_at.keys():
            if location.kind is FaultKind.CHIP and fault.code == _LATCHES_WHEN_REPEATED:
                previous = self._last_occurrence.get(location.chip)
                if previous is not None and now - previous < _REPEAT_WINDOW:
                    self._latched.add(location.chip)
                self._last_occurrence[location.chip] = now
        self._faults = faults
        self._seen_at = {entry: self._seen_at.get(entry, now) for entry in faults.items()}

    def _faults_of(self, kind: FaultKind) -> dict[int, InjectedFault]:
        """Return the faults of one kind by chip, with the levels that the fault configuration gives them."""
        faults = {}
        for location, fault in self._faults.items():
            if location.kind is kind and location.chip in self.chips and fault not in self._cleared:
                level = self._levels.get(fault.code, fault.level) if fault.has_default_level else fault.level
                faults[location.chip] = fault._replace(level=level)
        return faults

    def _network_faults(self) -> dict[int, InjectedFault]:
        """Return the links that are down. Such a fault is harmless until it has lasted for some time."""
        faults = self._faults_of(FaultKind.NETWORK)
        for (location, fault), seen_at in self._seen_at.items():
            is_link = location.kind is FaultKind.NETWORK and location.chip in faults
            if is_link and not self._clock.has_reached(seen_at + self._delays.link_down):
                faults[location.chip] = fault._replace(level="NotHandleFault")
        return faults

    async def _read_levels(self) -> None:
        body = await self._client.get(CONFIG_MAPS, NAMESPACE, _FAULT_CONFIG)
        self._read_levels_at = time.monotonic() + self._delays.fault_config
        self._levels = {}
        with log_and_continue(f"the Device Plugin cannot read {_FAULT_CONFIG}"):
            table = json.loads(dig(body, "data", "faultCode.json") or "{}")
            _, levels = CODE_AND_LEVELS[FaultKind.CHIP]
            self._levels = {
                f"{int(code, 16):X}": level for level in levels for code in table.get(f"{level}Codes", [])
            }

    async def _release(self, hardware: Hardware, listed: set[int]) -> str | None:
        """Free the chips that an operator has removed from the list ManuallySeparateNPU, after a delay.

        Adding a chip to the list has no effect. Return the ConfigMap's resourceVersion.
        """
        body = await self._client.get(CONFIG_MAPS, NAMESPACE, NAME_PREFIX + hardware.node)
        names = helpers.split_names(dig(body, "data", LATCHED) or "")
        for chip in listed & self._latched:
            if hardware.name(chip) not in names:
                self._release_at.setdefault(chip, time.monotonic() + self._delays.manual_release)
        released = {chip for chip, at in self._release_at.items() if self._clock.has_reached(at)}
        await self._clear_faults(hardware, released, [LATCHED])
        for chip in released:
            self._latched.remove(chip)
            del self._release_at[chip]
            self._last_occurrence.pop(chip, None)
        version: str | None = dig(body, "metadata", "resourceVersion")
        return version

    async def _reset(self, hardware: Hardware, busy: set[int]) -> None:
        """Reset faulty chips, as the real Device Plugin does with the flag `-hotReset=2`.

        Chips are reset in fixed groups, such as both chips of one card. A group is reset only when no pod
        uses any of its chips.
        """
        finished = {chip for chip, at in self._reset_until.items() if self._clock.has_reached(at)}
        await self._clear_faults(hardware, finished, _RESETTABLE_LEVELS)
        self._reset_until = {chip: at for chip, at in self._reset_until.items() if chip not in finished}
        size = _reset_group_size(hardware)
        now = time.monotonic()
        waiting = {}
        for chip, fault in self._faults_of(FaultKind.CHIP).items():
            group = {other for other in self.chips if other // size == chip // size}
            if fault.level in _RESETTABLE_LEVELS and chip not in self._reset_until and not group & busy:
                begin_at = self._reset_from.get(chip, now + self._delays.device_info)
                if self._clock.has_reached(begin_at):
                    self._reset_until |= dict.fromkeys(group, now + self._delays.hot_reset)
                else:
                    waiting[chip] = begin_at
        self._reset_from = waiting

    async def _clear_faults(self, hardware: Hardware, chips: set[int], levels: Sequence[str]) -> None:
        locations = [
            FaultLocation(FaultKind.CHIP, chip)
            for chip, fault in self._faults_of(FaultKind.CHIP).items()
            if chip in chips and fault.level in levels
        ]
        if locations:
            await self._client.merge(NODES, fault_patch(hardware.node, dict.fromkeys(locations)))
            self._cleared |= {self._faults[location] for location in locations}


def _reset_group_size(hardware: Hardware) -> int:
    if hardware.has_training_chips:
        return 16
    return 2 if hardware.machine.duo else 1
