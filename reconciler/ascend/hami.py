"""Parses what HAMi writes about Ascend chips: on Nodes, on Pods and in its configuration.

HAMi builds every key from a word for the chip model, such as Ascend910B3. A site can change the words, so
they are read from the keys. HAMi identifies a chip by its UUID, and can give one chip to several pods.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import yaml

from reconciler.ascend.chips import is_npu_resource
from reconciler.ascend.labels import RESOURCE_PREFIX
from reconciler.ascend.report_format import PARSE_ERRORS
from reconciler.core.objects import Json, annotations_of, containers_of, dig, items_of, text_of
from reconciler.core.quantities import amounts

STALE_AFTER = 120  # seconds; the plugin reports every 30
CONFIG_NAMESPACE, CONFIG_NAME = "kube-system", "hami-scheduler-device"
PAIRED_RESOURCE = RESOURCE_PREFIX + "Ascend910C"  # a pod with several of these chips gets whole cards of two

_REGISTER, _HANDSHAKE = "hami.io/node-register-", "hami.io/node-handshake-"
_WORD = r"[A-Za-z0-9][\w.-]*"
_ALLOCATED = re.compile(rf"hami\.io/({_WORD})-devices-allocated")
_PLACEMENT_ANNOTATION = re.compile(rf"hami\.io/(no-)?use-{_WORD}-uuid")
_HANDSHAKE_VALUE = re.compile(r"(Reported|Requesting)_[0-9]{4}[-.][0-9]{2}[-.][0-9]{2} [0-9:]{8}")
_UUID = re.compile(r"[ -~]{1,100}")
_MODE, _SOFT_SLICING = "huawei.com/vnpu-mode", "hami-core"
_SOFT_NODE = "hami-vnpu-core"
_MAX_CHIPS = 64


class Device(NamedTuple):
    """One chip in the report of HAMi's device plugin."""

    uuid: str
    is_healthy: bool
    max_pods: int
    memory: int  # in MB
    cores: int


@dataclass(frozen=True)
class Register:
    """The report of HAMi's device plugin about one node."""

    # By chip name. The number in a name is the chip's place in the report, which changes if a chip is gone.
    devices: Mapping[str, Device]
    updated: float | None = None  # by the API server's clock
    problem: str = ""  # why the report cannot be trusted
    has_soft_slicing: bool | None = None  # None if the plugin does not say


class Allocation(NamedTuple):
    """The part of a chip that a scheduler gave to a container."""

    uuid: str
    memory: int
    cores: int


class Share(NamedTuple):
    """The part of each of its chips that a container requests."""

    memory: int  # in MB; 0 for a whole chip
    cores: int = 0
    is_rounded: bool = True  # HAMi rounds the memory up to a vNPU template; False for soft slicing


def registered_words(node: Json) -> list[str]:
    """Return the words for which a Node has a report. HAMi uses the same key for other vendors' devices."""
    return [key.removeprefix(_REGISTER) for key in annotations_of(node) if key.startswith(_REGISTER)]


def parse_register(node: Json, word: str) -> Register:
    """Read the report for one word from a Node object."""
    annotations = annotations_of(node)
    try:
        devices = _parse_devices(annotations[_REGISTER + word], word)
    except PARSE_ERRORS:
        return Register({}, problem=f"the node's annotation {_REGISTER}{word} is not a valid list of chips")
    handshake = _HANDSHAKE_VALUE.fullmatch(annotations.get(_HANDSHAKE + word, ""))
    if handshake is None:
        return Register(devices, problem=f"the node's annotation {_HANDSHAKE}{word} is missing or not valid")
    # The time in a handshake has no zone. The API server records when each writer last changed its fields,
    # and the plugin changes the handshake with every report. The scheduler then takes that field over.
    updated = _last_write(node, (_HANDSHAKE if handshake[1] == "Reported" else _REGISTER) + word)
    if updated is None:
        return Register(devices, problem=f"the node's managedFields do not date {_HANDSHAKE}{word}")
    return Register(
        devices, updated, has_soft_slicing={"true": True, "false": False}.get(annotations.get(_SOFT_NODE, ""))
    )


def _parse_devices(text: str, word: str) -> dict[str, Device]:
    entries = json.loads(text)
    devices = {}
    for place, entry in enumerate(entries):
        # Go leaves out zero values, so an unhealthy chip has no `health`, and the first chip has no `index`.
        uuid, health, index = entry["id"], entry.get("health", False), entry.get("index", 0)
        sizes = entry["count"], entry["devmem"], entry.get("devcore", 0)
        is_valid = _UUID.fullmatch(uuid) and type(health) is bool and index == place
        if not is_valid or any(type(size) is not int or size < 0 for size in sizes):
            raise ValueError
        devices[f"{word}-{place}"] = Device(uuid, health, *sizes)
    if not 0 < len(devices) <= _MAX_CHIPS or len({device.uuid for device in devices.values()}) < len(devices):
        raise ValueError
    return devices


def _last_write(node: Json, annotation: str) -> float | None:
    """Return when the field manager that owns an annotation last changed the Node."""
    times = (
        datetime.fromisoformat(entry["time"]).timestamp()
        for _, entry in items_of(dig(node, "metadata", "managedFields"))
        if "time" in entry
        and dig(entry, "fieldsV1", "f:metadata", "f:annotations", f"f:{annotation}") is not None
    )
    return max(times, default=None)


def parse_allocations(pod: Json) -> tuple[Allocation, ...]:
    """Return the parts of chips that a Pod holds. The result is empty if the record is not valid."""
    try:
        return tuple(
            allocation
            for key, record in annotations_of(pod).items()
            if key.startswith("hami.io/")
            and (match := _ALLOCATED.fullmatch(key))
            and _requests(pod["spec"], RESOURCE_PREFIX + match[1])
            for allocation in _allocations_in(record, pod["spec"])
        )
    except PARSE_ERRORS:
        return ()


def _requests(pod_spec: Json, resource: str) -> bool:
    containers = (*(pod_spec.get("initContainers") or ()), *containers_of(pod_spec))
    return any(resource in _amounts_of(container) for container in containers)


def _allocations_in(record: str, pod_spec: Json) -> Iterator[Allocation]:
    by_container = record.removesuffix(";").split(";")
    init_containers = pod_spec.get("initContainers") or ()
    # Earlier versions of HAMi list no init containers. One that is no sidecar has left its chips.
    if len(by_container) == len(init_containers) + len(containers_of(pod_spec)):
        for index, container in enumerate(init_containers):
            if container.get("restartPolicy") != "Always":
                by_container[index] = ""
    for device in filter(None, ":".join(by_container).split(":")):
        uuid, _, memory, cores, *_ = device.split(",")
        if not _UUID.fullmatch(uuid):
            raise ValueError
        yield Allocation(uuid, int(memory), int(cores))


def requested_shares(pod: Json, resource: str) -> tuple[Share, ...]:
    """Return the share that each container requests of `resource`, or nothing if all request whole chips."""
    is_rounded = annotations_of(pod).get(_MODE) != _SOFT_SLICING
    shares = tuple(
        Share(requested.get(f"{resource}-memory", 0), requested.get(f"{resource}-core", 0), is_rounded)
        for requested in map(_amounts_of, containers_of(pod["spec"]))
        if requested.get(resource)
    )
    return shares if any(share.memory or not share.is_rounded for share in shares) else ()


def _amounts_of(container: Json) -> dict[str, int]:
    requests, limits = (text_of(dig(container, "resources", bound)) for bound in ("requests", "limits"))
    return amounts(requests | limits)


def placement_constraints(pod: Json) -> tuple[str, ...]:
    """Return the names of a pod's settings with which HAMi rules out some chips."""
    names = tuple(
        f"the annotation {key}"
        for key, value in annotations_of(pod).items()
        if key.startswith("hami.io/") and (_PLACEMENT_ANNOTATION.fullmatch(key) or "mutex" in value)
    )
    return (*names, "the chip memory of an init container") if _needs_more_during_init(pod) else names


def _needs_more_during_init(pod: Json) -> bool:
    """Return whether an init container requests more of a chip than the pod keeps afterwards."""
    for _, container in items_of(pod["spec"].get("initContainers")):
        requested = _amounts_of(container)
        for resource in filter(is_npu_resource, requested):
            memory = requested.get(f"{resource}-memory") or math.inf
            if any(0 < share.memory < memory for share in requested_shares(pod, resource)):
                return True
    return False


def parse_template_sizes(data: Mapping[str, str]) -> dict[str, tuple[int, ...]]:
    """Return the memory sizes of the vNPU templates of each resource, from HAMi's ConfigMap."""
    try:
        vnpus = yaml.safe_load(data["device-config.yaml"])["vnpus"]
        return {
            config["resourceName"]: tuple(sorted(int(size["memory"]) for size in config.get("templates", ())))
            for config in (vnpus["configs"] if isinstance(vnpus, dict) else vnpus)
            if config.get("memoryFactor", 1) <= 1
        }
    except (*PARSE_ERRORS, yaml.YAMLError):
        return {}
