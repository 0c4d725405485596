"""Reads from a pod's annotations and images what the pod's simulated program does."""

from dataclasses import dataclass
from typing import Self

from reconciler.api.value_types import parse_duration
from reconciler.core.objects import Json, annotations_of, containers_of
from reconciler.sandbox.simulated.hardware import ANNOTATION_PREFIX

EXIT_ON_SIGTERM = 143


@dataclass(frozen=True)
class PodBehaviour:
    """What a pod's program does. The durations are in seconds."""

    ready_after: float = 0
    run_time: float | None = None  # None if the program runs until it is stopped
    exit_code: int | None = 0  # None if the program waits for the reboot that it has started
    shutdown_takes: float = 0
    shutdown_exit_code: int = 0
    # The program does these to its node at the end of its run time.
    reboots: bool = False
    lost_chip: int | None = None

    @classmethod
    def of(cls, pod: Json, chips: int) -> Self:
        """Read the annotations of a pod whose node has `chips` chips. Raise ValueError if one is invalid."""
        exit_code = _number(pod, "exit-code", 255)
        reboots = _flag(pod, "reboot")
        lost_chip = _number(pod, "lose-chip", chips - 1) if chips else None
        run_time = _seconds(pod, "run-seconds")
        if run_time is None and (reboots or exit_code is not None or lost_chip is not None):
            run_time = 0
        shutdown_exit_code = _number(pod, "shutdown-exit-code", 255)
        if shutdown_exit_code is None:
            # A server shuts down cleanly. A job that is stopped has not done its work.
            shutdown_exit_code = 0 if restart_policy(pod) == "Always" else EXIT_ON_SIGTERM
        return cls(
            ready_after=_seconds(pod, "ready-seconds") or 0,
            run_time=run_time,
            exit_code=exit_code if reboots else exit_code or 0,
            shutdown_takes=_seconds(pod, "shutdown-seconds") or 0,
            shutdown_exit_code=shutdown_exit_code,
            reboots=reboots,
            lost_chip=lost_chip,
        )


def restart_policy(pod: Json) -> str:
    return str(pod["spec"].get("restartPolicy", "Always"))


def unavailable_image(pod: Json) -> str:
    """Return the pod's first image whose registry is in the domain `.invalid`, which never resolves."""
    for container in containers_of(pod["spec"]):
        registry, _, repository = container["image"].partition("/")
        if repository and registry.partition(":")[0].endswith(".invalid"):
            return str(container["image"])
    return ""


def _annotation(pod: Json, name: str) -> tuple[str, str | None]:
    """Return an annotation's key and value. `NAME.NODE` takes the place of `NAME` on that node."""
    annotations = annotations_of(pod)
    key = f"{ANNOTATION_PREFIX}{name}.{pod['spec']['nodeName']}"
    if key not in annotations:
        key = ANNOTATION_PREFIX + name
    return key, annotations.get(key)


def _seconds(pod: Json, name: str) -> float | None:
    key, text = _annotation(pod, name)
    if text is None:
        return None
    try:
        return parse_duration(text)
    except ValueError:
        raise ValueError(f'the annotation {key} is "{text}"; set it to a duration, such as "30s"') from None


def _number(pod: Json, name: str, highest: int) -> int | None:
    key, text = _annotation(pod, name)
    if text is None:
        return None
    if not text.isdecimal() or int(text) > highest:
        raise ValueError(f'the annotation {key} is "{text}"; set it to a number from 0 to {highest}')
    return int(text)


def _flag(pod: Json, name: str) -> bool:
    key, text = _annotation(pod, name)
    if text not in (None, "true", "false"):
        raise ValueError(f'the annotation {key} is "{text}"; set it to "true" or "false"')
    return text == "true"
