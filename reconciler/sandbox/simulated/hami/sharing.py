"""Divides a node's chips among containers by memory, cores and slots, as both schedulers for HAMi do."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reconciler.core.objects import Json, annotations_of, dig
from reconciler.core.quantities import amounts
from reconciler.sandbox.simulated.hami import annotations
from reconciler.sandbox.simulated.hami.annotations import ChipShare
from reconciler.sandbox.simulated.hami.models import model_of

Usage = dict[str, Counter[str]]  # the memory, cores and slots in use, by chip ID


class ChipRequest(NamedTuple):
    """How many chips a container asks for, and how much of each."""

    chips: int
    memory: int
    cores: int


def resources_of(word: str) -> tuple[str, str, str]:
    """Return the names of the resources for chips, for memory and for cores."""
    return f"huawei.com/{word}", f"huawei.com/{word}-memory", f"huawei.com/{word}-core"


def request_of(container: Json, word: str) -> ChipRequest:
    """Return a container's request. Without a limit for memory, it asks for whole chips."""
    limits = amounts(dig(container, "resources", "limits"))
    chips, memory, cores = (limits.get(resource, 0) for resource in resources_of(word))
    return ChipRequest(chips, memory or model_of(word).memory, cores)


def can_slice_for(node: Json, pod: Json) -> bool:
    """Return False for a pod that needs soft slicing on a node that has it turned off."""
    return not annotations.is_soft_sliced(pod) or annotations_of(node).get(annotations.SOFT_SLICING) == "true"


def usage_of(pods: Iterable[Json], word: str) -> Usage:
    """Return what pods use of each chip. Init containers count until the pod runs."""
    usage: Usage = defaultdict(Counter)
    for pod in pods:
        shares = annotations.shares_of(pod, word)
        init_containers = len(shares) - len(pod["spec"]["containers"])
        has_started = dig(pod, "status", "phase") == "Running"
        of_pod: Usage = defaultdict(Counter)
        for position, container in reversed(list(enumerate(shares))):
            for share in container:
                if position >= init_containers:
                    of_pod[share.chip_id] += _amounts(share)
                elif not has_started:
                    of_pod[share.chip_id] |= _amounts(share)
        for chip, used in of_pod.items():
            usage[chip] += used
    return usage


def take(request: ChipRequest, chips: Sequence[Json], usage: Usage) -> list[ChipShare] | None:
    """Take shares of the first of `chips` that have room, and add them to `usage`.

    Return None if too few chips have room.
    """
    fitting = with_room(request, chips, usage)
    if len(fitting) < request.chips:
        return None
    shares = [ChipShare(chip["id"], request.memory, request.cores) for chip in fitting[: request.chips]]
    for share in shares:
        usage[share.chip_id] += _amounts(share)
    return shares


def with_room(request: ChipRequest, chips: Sequence[Json], usage: Usage) -> list[Json]:
    return [chip for chip in chips if _has_room(chip, usage[chip["id"]], request)]


def _has_room(chip: Json, used: Counter[str], request: ChipRequest) -> bool:
    is_exclusive = request.cores == 100
    return bool(
        used["slots"] < (1 if is_exclusive else chip.get("count", 0))
        and used["memory"] + request.memory <= chip.get("devmem", 0)
        and used["cores"] + max(request.cores, 1) <= chip.get("devcore", 0)
    )


def _amounts(share: ChipShare) -> Counter[str]:
    return Counter(memory=share.memory, cores=share.cores, slots=1)
