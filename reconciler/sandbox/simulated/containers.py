"""Simulates the containers of one pod. The pod's annotations say when they become Ready and how they exit."""

import logging
import time
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from reconciler.api.value_types import parse_duration
from reconciler.core.objects import Json, annotations_of, dig
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.clock import Clock
from reconciler.sandbox.simulated.hardware import ANNOTATION_PREFIX

_EXIT_ON_SIGTERM, _EXIT_ON_SIGKILL, _EXIT_ON_REBOOT = 143, 137, 255
_LONGEST_BACKOFF = 30  # as a multiple of the first one

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Behaviour:
    """What a pod's program does. The durations are in seconds."""

    ready_after: float = 0
    exit_after: float | None = None  # None if the program runs until it is stopped
    exit_code: int = 0
    shutdown_takes: float = 0
    shutdown_exit_code: int = 0

    @classmethod
    def of(cls, pod: Json) -> Self:
        """Read the pod's annotations. Raise ValueError if one of them is invalid."""
        exit_code = _exit_code(pod, "exit-code")
        exit_after = _seconds(pod, "run-seconds")
        if exit_after is None and exit_code is not None:
            exit_after = 0
        shutdown_exit_code = _exit_code(pod, "shutdown-exit-code")
        if shutdown_exit_code is None:
            # A server shuts down cleanly. A job that is stopped has not done its work.
            shutdown_exit_code = 0 if _restart_policy(pod) == "Always" else _EXIT_ON_SIGTERM
        return cls(
            ready_after=_seconds(pod, "ready-seconds") or 0,
            exit_after=exit_after,
            exit_code=exit_code or 0,
            shutdown_takes=_seconds(pod, "shutdown-seconds") or 0,
            shutdown_exit_code=shutdown_exit_code,
        )


class ContainerState(NamedTuple):
    """The state that all containers of a pod share."""

    stage: Literal["creating", "loading", "ready", "backoff", "exited"]
    restarts: int = 0
    exit_code: int | None = None  # of the latest exit
    problem: str = ""  # why the containers cannot be created


class SimulatedContainers:
    """The containers of one pod, which start, become Ready, exit and restart together."""

    def __init__(self, clock: Clock, first_backoff: float) -> None:
        self.state = ContainerState("creating")
        self._clock = clock
        self._first_backoff = first_backoff
        self._behaviour = _Behaviour()
        self._problem = ""
        self._is_stopped = False
        self._admitted_at = self._started_at = helpers.timestamp()
        self._since = 0.0  # when the containers last started or exited
        self._signalled_at: float | None = None

    def advance(self, pod: Json) -> None:
        """Update `state` for the time that has passed. The annotations may change while the pod runs."""
        self._read_behaviour(pod)
        if "deletionTimestamp" in pod["metadata"]:
            self._shut_down(pod["metadata"].get("deletionGracePeriodSeconds", 0))
        elif self.state.stage == "creating" and self._problem:
            self.state = ContainerState("creating", problem=self._problem)
        elif self.state.stage == "creating":
            self._start(restarts=0)
        elif self.state.stage == "backoff":
            if not self._is_stopped and self._clock.has_reached(self._since + self._backoff()):
                self._start(self.state.restarts + 1)
        elif self.state.stage != "exited":
            self._run(pod)

    def set_stopped(self, pod: Json, *, stopped: bool) -> None:
        """End the containers and keep them from restarting, or let them restart at once."""
        if stopped and self.state.stage in ("loading", "ready"):
            self._exit(pod, _EXIT_ON_SIGTERM)
        elif self._is_stopped and not stopped and self.state.stage == "backoff":
            self._start(self.state.restarts + 1)
        self._is_stopped = stopped

    def lose_power(self, pod: Json) -> None:
        """End the containers because the node reboots."""
        if self.state.stage in ("loading", "ready"):
            self._exit(pod, _EXIT_ON_REBOOT)

    def pod_status(self, pod: Json) -> Json:
        """Return the pod's status, as a merge patch."""
        stage, restarts, exit_code, problem = self.state
        terminated = _terminated(exit_code or 0)
        running = {"running": {"startedAt": self._started_at}}
        phase, state = {
            "creating": ("Pending", _waiting("CreateContainerConfigError", problem)),
            "loading": ("Running", running),
            "ready": ("Running", running),
            "backoff": ("Running", _waiting("CrashLoopBackOff", f"the container exited with {exit_code}")),
            "exited": ("Failed" if exit_code else "Succeeded", terminated),
        }[stage]
        main = {"ready": stage == "ready", "restartCount": restarts, "state": state}
        if exit_code is not None and stage != "exited":
            main["lastState"] = terminated
        init = {"ready": True, "restartCount": 0, "state": _terminated(0)}
        return {
            "phase": phase,
            "startTime": self._admitted_at,
            "conditions": pod_conditions(pod, ready=stage == "ready"),
            "initContainerStatuses": _statuses(pod["spec"].get("initContainers", []), init),
            "containerStatuses": _statuses(pod["spec"]["containers"], main),
        }

    def _read_behaviour(self, pod: Json) -> None:
        try:
            self._behaviour = _Behaviour.of(pod)
            self._problem = ""
        except ValueError as error:
            if str(error) != self._problem:
                log.warning("pod %s/%s: %s", pod["metadata"]["namespace"], pod["metadata"]["name"], error)
            self._problem = str(error)

    def _start(self, restarts: int) -> None:
        self._since = time.monotonic()
        self._started_at = helpers.timestamp()
        is_ready = self._clock.has_reached(self._since + self._behaviour.ready_after)
        self.state = ContainerState("ready" if is_ready else "loading", restarts, self.state.exit_code)

    def _run(self, pod: Json) -> None:
        exit_after = self._behaviour.exit_after
        if exit_after is not None and self._clock.has_reached(self._since + exit_after):
            self._exit(pod, self._behaviour.exit_code)
        elif self._clock.has_reached(self._since + self._behaviour.ready_after):
            self.state = self.state._replace(stage="ready")

    def _exit(self, pod: Json, code: int) -> None:
        policy = _restart_policy(pod)
        restarts = policy == "Always" or (policy == "OnFailure" and code != 0)
        self.state = self.state._replace(stage="backoff" if restarts else "exited", exit_code=code)
        self._since = time.monotonic()

    def _backoff(self) -> float:
        """Return the wait before the next restart. The kubelet does not wait before the first restart."""
        if not self.state.restarts:
            return 0
        return self._first_backoff * min(1 << (self.state.restarts - 1), _LONGEST_BACKOFF)

    def _shut_down(self, grace_period: float) -> None:
        if self.state.stage not in ("loading", "ready"):
            code = _EXIT_ON_SIGKILL if self.state.exit_code is None else self.state.exit_code
            self.state = self.state._replace(stage="exited", exit_code=code)
            return
        self._signalled_at = self._signalled_at or time.monotonic()
        takes = self._behaviour.shutdown_takes
        if self._clock.has_reached(self._signalled_at + min(takes, grace_period)):
            code = _EXIT_ON_SIGKILL if takes > grace_period else self._behaviour.shutdown_exit_code
            self.state = self.state._replace(stage="exited", exit_code=code)


def pod_conditions(pod: Json, *, ready: bool) -> list[Json]:
    """Return the pod's conditions, with the kubelet's ones set. Others, such as DisruptionTarget, stay."""
    conditions = {condition["type"]: condition for condition in dig(pod, "status", "conditions") or []}
    wanted = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
    for name, is_true in wanted.items():
        if dig(conditions, name, "status") != str(is_true):
            conditions[name] = {
                "type": name,
                "status": str(is_true),
                "lastTransitionTime": helpers.timestamp(),
            }
    return list(conditions.values())


def _restart_policy(pod: Json) -> str:
    return str(pod["spec"].get("restartPolicy", "Always"))


def _seconds(pod: Json, name: str) -> float | None:
    text = annotations_of(pod).get(ANNOTATION_PREFIX + name)
    if text is None:
        return None
    try:
        return parse_duration(text)
    except ValueError:
        raise ValueError(
            f'the annotation {ANNOTATION_PREFIX}{name} is "{text}"; set it to a duration, such as "30s"'
        ) from None


def _exit_code(pod: Json, name: str) -> int | None:
    text = annotations_of(pod).get(ANNOTATION_PREFIX + name)
    if text is None:
        return None
    if not text.isdecimal() or int(text) > 255:
        raise ValueError(
            f'the annotation {ANNOTATION_PREFIX}{name} is "{text}"; set it to a number from 0 to 255'
        )
    return int(text)


def _waiting(reason: str, message: str) -> Json:
    return {"waiting": {"reason": reason, "message": message}}


def _terminated(code: int) -> Json:
    return {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed"}}


def _statuses(containers: list[Json], common: Json) -> list[Json]:
    return [
        {"name": container["name"], "image": container["image"], "imageID": "", **common}
        for container in containers
    ]
