"""Simulates the containers of one pod. The pod's annotations say when they become Ready and how they exit."""

import logging
import time
from typing import Literal, NamedTuple

from reconciler.core.objects import Json, dig
from reconciler.sandbox.settings import SimulatedMachine
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.clock import Clock
from reconciler.sandbox.simulated.pod_behaviour import (
    EXIT_ON_SIGTERM,
    PodBehaviour,
    restart_policy,
    unavailable_image,
)

_EXIT_ON_SIGKILL, _EXIT_ON_REBOOT = 137, 255
_LONGEST_BACKOFF = 30  # as a multiple of the first one
_DEADLINE_EXCEEDED = {
    "reason": "DeadlineExceeded",
    "message": "Pod was active on the node longer than the specified deadline",
}

log = logging.getLogger(__name__)


class ContainerState(NamedTuple):
    """The state that all containers of a pod share."""

    stage: Literal["creating", "loading", "ready", "backoff", "exited"]
    restarts: int = 0
    exit_code: int | None = None  # of the latest exit
    obstacle: tuple[str, str] = ("", "")  # why the containers cannot be created: a reason and a message
    is_overdue: bool = False  # the pod was stopped because of its activeDeadlineSeconds


class SimulatedContainers:
    """The containers of one pod, which start, become Ready, exit and restart together."""

    def __init__(self, clock: Clock, machine: SimulatedMachine) -> None:
        self.state = ContainerState("creating")
        self.completed_work: PodBehaviour | None = None  # set until the kubelet has applied it to the node
        self._clock = clock
        self._machine = machine
        self._behaviour = PodBehaviour()
        self._problem = ""
        self._is_stopped = False
        self._awaits_reboot = False
        self._admitted_at = self._started_at = helpers.timestamp()
        self._active_since = time.monotonic()
        self._since = 0.0  # when the containers last started or exited
        self._signalled_at: float | None = None

    @property
    def is_running(self) -> bool:
        return self.state.stage in ("loading", "ready")

    def advance(self, pod: Json, *, has_defective_chip: bool) -> None:
        """Update `state` for the time that has passed. The annotations may change while the pod runs."""
        self._read_behaviour(pod)
        deadline = pod["spec"].get("activeDeadlineSeconds")
        if "deletionTimestamp" in pod["metadata"]:
            self._shut_down(pod["metadata"].get("deletionGracePeriodSeconds", 0))
        elif self.state.stage == "exited":
            return
        elif deadline and self._clock.has_reached(self._active_since + deadline):
            self.state = self.state._replace(is_overdue=True)
            self._shut_down(pod["spec"]["terminationGracePeriodSeconds"])
        elif self.state.stage == "creating":
            self._create(pod)
        elif self.state.stage == "backoff":
            if not self._is_stopped and self._clock.has_reached(self._since + self._backoff()):
                self._start(self.state.restarts + 1)
        else:
            self._run(pod, has_defective_chip=has_defective_chip)

    def set_stopped(self, pod: Json, *, stopped: bool) -> None:
        """End the containers and keep them from restarting, or let them restart at once."""
        if stopped and self.is_running:
            self._exit(pod, EXIT_ON_SIGTERM)
        elif self._is_stopped and not stopped and self.state.stage == "backoff":
            self._start(self.state.restarts + 1)
        self._is_stopped = stopped

    def lose_power(self, pod: Json) -> None:
        """End the containers because the node reboots."""
        if self.is_running:
            self._exit(pod, _EXIT_ON_REBOOT)

    def pod_status(self, pod: Json) -> Json:
        """Return the pod's status, as a merge patch."""
        stage, restarts, exit_code, obstacle, is_overdue = self.state
        terminated = _terminated(exit_code or 0)
        running = {"running": {"startedAt": self._started_at}}
        phase, state = {
            "creating": ("Pending", _waiting(*obstacle)),
            "loading": ("Running", running),
            "ready": ("Running", running),
            "backoff": ("Running", _waiting("CrashLoopBackOff", f"the container exited with {exit_code}")),
            "exited": ("Failed" if exit_code or is_overdue else "Succeeded", terminated),
        }[stage]
        main = {"ready": stage == "ready", "restartCount": restarts, "state": state}
        if exit_code is not None and stage != "exited":
            main["lastState"] = terminated
        init = {"ready": True, "restartCount": 0, "state": _terminated(0)}
        return {
            **(_DEADLINE_EXCEEDED if is_overdue and stage == "exited" else {}),
            "phase": phase,
            "startTime": self._admitted_at,
            "conditions": pod_conditions(pod, ready=stage == "ready"),
            "initContainerStatuses": _statuses(pod["spec"].get("initContainers", []), init),
            "containerStatuses": _statuses(pod["spec"]["containers"], main),
        }

    def _read_behaviour(self, pod: Json) -> None:
        try:
            self._behaviour = PodBehaviour.of(pod, self._machine.chips)
            self._problem = ""
        except ValueError as error:
            if str(error) != self._problem:
                log.warning("pod %s/%s: %s", pod["metadata"]["namespace"], pod["metadata"]["name"], error)
            self._problem = str(error)

    def _create(self, pod: Json) -> None:
        if image := unavailable_image(pod):
            if self._clock.has_reached(self._active_since + self._machine.delays.image_pull):
                obstacle = "ImagePullBackOff", f'Back-off pulling image "{image}"'
            else:
                obstacle = "ErrImagePull", f'failed to pull image "{image}": no such host'
            self.state = ContainerState("creating", obstacle=obstacle)
        elif self._problem:
            self.state = ContainerState("creating", obstacle=("CreateContainerConfigError", self._problem))
        else:
            self._start(restarts=0)

    def _start(self, restarts: int) -> None:
        self._awaits_reboot = False
        self._since = time.monotonic()
        self._started_at = helpers.timestamp()
        is_ready = self._clock.has_reached(self._since + self._behaviour.ready_after)
        self.state = ContainerState("ready" if is_ready else "loading", restarts, self.state.exit_code)

    def _run(self, pod: Json, *, has_defective_chip: bool) -> None:
        run_time, exit_code = self._behaviour.run_time, self._behaviour.exit_code
        if self._awaits_reboot:
            return
        if run_time is not None and self._clock.has_reached(self._since + run_time):
            self.completed_work = self._behaviour
            if exit_code is None:
                self._awaits_reboot = True
            else:
                self._exit(pod, exit_code or int(has_defective_chip))
        elif self._clock.has_reached(self._since + self._behaviour.ready_after):
            self.state = self.state._replace(stage="ready")

    def _exit(self, pod: Json, code: int) -> None:
        policy = restart_policy(pod)
        restarts = policy == "Always" or (policy == "OnFailure" and code != 0)
        self.state = self.state._replace(stage="backoff" if restarts else "exited", exit_code=code)
        self._since = time.monotonic()

    def _backoff(self) -> float:
        """Return the wait before the next restart. The kubelet does not wait before the first restart."""
        if not self.state.restarts:
            return 0
        return self._machine.delays.crash_backoff * min(1 << (self.state.restarts - 1), _LONGEST_BACKOFF)

    def _shut_down(self, grace_period: float) -> None:
        if not self.is_running:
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


def _waiting(reason: str, message: str) -> Json:
    return {"waiting": {"reason": reason, "message": message}}


def _terminated(code: int) -> Json:
    reason = {0: "Completed", _EXIT_ON_REBOOT: "Unknown"}.get(code, "Error")
    return {"terminated": {"exitCode": code, "reason": reason}}


def _statuses(containers: list[Json], common: Json) -> list[Json]:
    return [
        {"name": container["name"], "image": container["image"], "imageID": "", **common}
        for container in containers
    ]
