"""What a simulated node and its kubelet need from a device plugin, whichever stack it belongs to."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from reconciler.core.objects import Json
from reconciler.sandbox.simulated.hardware import ChipUnit, Hardware


class ChipOffer(NamedTuple):
    """The list of chips that a device plugin has sent to the kubelet."""

    capacity: int
    healthy: frozenset[int]


class AllocationFailed(Exception):
    """A device plugin's refusal to give chips to a pod, with the reason."""


class NodePlugin(ABC):
    """The simulated device plugin of one node. A new one has already registered with the kubelet."""

    pod_label: ClassVar[tuple[str, str] | None] = None  # of the pods that run the real program, if known
    chips: set[int]  # those that the plugin found when it started

    @property
    @abstractmethod
    def offer(self) -> ChipOffer | None:
        """The list of chips that the kubelet has, or None if the plugin is not registered."""

    @abstractmethod
    def start(self, hardware: Hardware) -> None:
        """Start again, and look for chips."""

    @abstractmethod
    def disconnect(self) -> None:
        """End the connection with the kubelet, because one of the two programs has stopped."""

    @abstractmethod
    async def reconcile(
        self,
        node: Json,
        hardware: Hardware,
        pods: Sequence[Json],
        allocations: Mapping[str, Sequence[ChipUnit]],
        *,
        is_kubelet_up: bool,
    ) -> None:
        """Do the plugin's work. `allocations` has the kubelet's choice for each pod, by the pod's UID."""

    def allocate(self, hardware: Hardware, pod: Json, units: Sequence[ChipUnit]) -> set[int]:
        """Return the chips that a pod gets when the kubelet chooses `units`, or raise `AllocationFailed`."""
        return {chip for chip, _ in units}

    def has_other_chips_than(self, hardware: Hardware) -> bool:
        """Return whether a `missing` fault was injected, or a chip has returned, since the plugin started."""
        return bool(self.chips & hardware.missing_chips or set(hardware.chips) - self.chips)
