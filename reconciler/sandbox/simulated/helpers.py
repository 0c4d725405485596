"""The vendor's encodings, and small things that every stand-in needs."""

import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime

from reconciler.core.objects import Json, annotations_of, dig, is_terminating

REAL_DEVICES = "huawei.com/AscendReal"
POD_GROUP = "scheduling.k8s.io/group-name"


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def check_code(value: object) -> str:
    return hashlib.sha256(compact(value).encode()).hexdigest()


def split(names: str) -> list[str]:
    return list(filter(None, names.split(",")))


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def config_map(namespace: str, name: str, label: str, data: Mapping[str, str]) -> Json:
    metadata = {"namespace": namespace, "name": name, "labels": {label: "true"}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": dict(data)}


def identity(body: Json) -> Json:
    return {key: body["metadata"][key] for key in ("namespace", "name", "uid")}


def is_finished(pod: Json) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def is_alive(pod: Json) -> bool:
    return not is_terminating(pod) and not is_finished(pod)


def chips_held(pod: Json) -> set[str]:
    """Its whole chips, or those that its dynamic vNPU is cut from."""
    devices = (name.split("_")[0].split("-") for name in split(annotations_of(pod).get(REAL_DEVICES, "")))
    return {f"{parts[0]}-{parts[-1]}" for parts in devices}


def wanted(pod: Json) -> dict[str, int]:
    """The NPU resources that a pod asks for."""
    amounts: dict[str, int] = {}
    for container in pod["spec"]["containers"]:
        for name, amount in (dig(container, "resources", "limits") or {}).items():
            if name.startswith("huawei.com/") and amount.isdecimal():
                amounts[name] = amounts.get(name, 0) + int(amount)
    return amounts
