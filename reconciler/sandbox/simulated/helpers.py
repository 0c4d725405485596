"""Helper functions with which the simulated components build health reports and read pods."""

import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime

from reconciler.core.objects import Json, annotations_of, dig, is_terminating

REAL_DEVICES = "huawei.com/AscendReal"
POD_GROUP = "scheduling.k8s.io/group-name"


def compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def check_code(value: object) -> str:
    """Return the checksum of a health report, which is published in the report's field `CheckCode`."""
    return hashlib.sha256(compact_json(value).encode()).hexdigest()


def split_names(names: str) -> list[str]:
    return list(filter(None, names.split(",")))


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def config_map(namespace: str, name: str, label: str, data: Mapping[str, str]) -> Json:
    """Return a ConfigMap that contains a health report. The label named by `label` is set to "true"."""
    metadata = {"namespace": namespace, "name": name, "labels": {label: "true"}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": dict(data)}


def object_reference(body: Json) -> Json:
    """Return an object's namespace, name and UID as a tuple."""
    return {key: body["metadata"][key] for key in ("namespace", "name", "uid")}


def is_finished(pod: Json) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def is_alive(pod: Json) -> bool:
    """Return whether a pod is neither terminating nor finished."""
    return not is_terminating(pod) and not is_finished(pod)


def chips_of_pod(pod: Json) -> set[str]:
    """Return the names of the chips that a pod uses.

    For a pod with a dynamic vNPU, return the physical chip that contains the vNPU.
    """
    devices = (
        name.split("_")[0].split("-") for name in split_names(annotations_of(pod).get(REAL_DEVICES, ""))
    )
    return {f"{parts[0]}-{parts[-1]}" for parts in devices}


def all_containers(pod: Json) -> list[Json]:
    """Return a pod's init containers, and then its other containers."""
    return [*(pod["spec"].get("initContainers") or ()), *pod["spec"]["containers"]]


def npu_requests(pod: Json) -> dict[str, int]:
    """Return how much of each NPU resource a pod requests."""
    amounts: dict[str, int] = {}
    for container in pod["spec"]["containers"]:
        for name, amount in (dig(container, "resources", "limits") or {}).items():
            if name.startswith("huawei.com/") and amount.isdecimal():
                amounts[name] = amounts.get(name, 0) + int(amount)
    return amounts
