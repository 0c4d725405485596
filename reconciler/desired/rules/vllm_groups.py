"""The groups of pods over which one vLLM server can spread, and the chips that those pods get."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.ascend.hami import PAIRED_RESOURCE
from reconciler.core.objects import Json
from reconciler.core.wording import count
from reconciler.workloads.chip_requests import npus_of
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate


class ChipRange(NamedTuple):
    """A number of chips that is only known to lie between two bounds."""

    least: int
    most: float

    def times(self, pods: int) -> "ChipRange":
        return ChipRange(self.least * pods, self.most * pods)


@dataclass(frozen=True)
class ServerGroup:
    """The pods over which one server can spread."""

    pods: Sequence[tuple[PodTemplate, int]]  # each template, with its number of pods in the group
    name: str  # for messages
    is_complete: bool  # no pod outside the group can join it
    is_ray_cluster: bool = False  # its controller starts Ray in the pods

    @property
    def size(self) -> int:
        return sum(pods for _, pods in self.pods)

    @property
    def chips(self) -> ChipRange:
        ranges = [
            container_chips(template, container).times(pods)
            for template, pods in self.pods
            for _, container in template.spec_items("containers")
        ]
        most = sum(chips.most for chips in ranges) if self.is_complete else math.inf
        return ChipRange(sum(chips.least for chips in ranges), most)


class Mismatch(NamedTuple):
    """A server's need for chips, which lies outside what it can get."""

    needed: int
    sizes: str  # how `needed` comes about
    available: ChipRange
    holder: str  # what asks for the available chips

    @property
    def message(self) -> str:
        """The end of a sentence about vLLM, with the fix."""
        (least, most), needed = self.available, f"{count(self.needed, 'chip')} ({self.sizes})"
        if self.needed > most:
            gets = f"asks for {least}" if least == most else f"gets at most {int(most)}"
            return f"needs {needed}, but {self.holder} {gets}; ask for more chips, or lower a parallel size"
        return (
            f"uses {needed}, but {self.holder} asks for {least}, which leaves {least - self.needed} idle; "
            "ask for fewer chips, or raise a parallel size"
        )


def container_chips(template: PodTemplate, container: Json) -> ChipRange:
    """Return how many chips a container gets."""
    requested = npus_of(container)
    chips = sum(requested.values())
    # With `superPod: true`, HAMi's webhook turns 1 into 2. Volcano's pods do not pass through that webhook.
    may_get_pair = requested.get(PAIRED_RESOURCE) == 1 and not template.uses_volcano
    return ChipRange(chips, chips + 1 if may_get_pair else chips)


def server_groups(workload: DeclaredWorkload) -> Iterator[ServerGroup]:
    """Return one example of each different group in a workload."""
    kind, body = workload.description, workload.manifest.body
    all_pods = [(template, template.pods) for template in workload.templates]
    if ray := kind.ray_layout(body):
        yield ServerGroup(all_pods, "its Ray cluster", not ray.is_autoscaled, is_ray_cluster=True)
        return
    if kind.is_one_group(body):
        yield ServerGroup(all_pods, f"its job of {count(sum(pods for _, pods in all_pods), 'pod')}", False)
        return
    by_name = defaultdict(list)
    for index, template in enumerate(workload.templates):
        if template.pods_per_replica > 0:
            by_name[template.group or index].append((template, template.pods_per_replica))
    for members in by_name.values():
        size = sum(pods for _, pods in members)
        yield ServerGroup(members, f"its group of {count(size, 'pod')}", kind.is_group_complete(body, size))
