"""A sandbox's settings, and the paths of the sandbox's files."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel


class SimulatedPart(StrEnum):
    """A simulated component of the sandbox. The option `--without` turns a component off."""

    KUBELET = "kubelet"
    NODED = "noded"
    CLUSTERD = "clusterd"
    VOLCANO = "volcano"
    OPERATOR = "operator"
    HAMI = "hami"  # the scheduler and the webhook


class ChipSplit(StrEnum):
    """How a simulated node divides its chips among pods: as dynamic vNPUs, static vNPUs or shared chips."""

    DYNAMIC = "dynamic"
    STATIC = "static"
    SHARED = "shared"


class ConditionStatus(StrEnum):
    """The status of a node condition."""

    TRUE = "True"
    FALSE = "False"
    UNKNOWN = "Unknown"


class Delays(BaseModel):
    """How long the programs of a simulated node take, in seconds. The defaults follow the real programs."""

    # The kubelet, and the node.
    node_status: float = 10  # between two updates of `capacity` and `allocatable`
    node_lost: float = 50  # from the kubelet's last heartbeat until Ready is Unknown
    reboot: float = 8
    crash_backoff: float = 10  # before a container's second restart; it doubles with each further one
    image_pull: float = 10  # from ErrImagePull until ImagePullBackOff
    pod_rejection: float = 1  # until a pod that was not admitted is shown as Failed
    condition_heartbeat: float = 300  # between two confirmations by a node problem detector
    # The Device Plugin.
    device_info: float = 1  # between two checks for faults
    pod_annotations: float = 2  # the longest time from a pod's start until it has its chip annotations
    all_healthy: float = 1  # how long the plugin offers every chip as healthy after it starts
    link_down: float = 20  # until a network fault is more than NotHandleFault
    manual_release: float = 9  # from leaving the list ManuallySeparateNPU until the chip is healthy
    hot_reset: float = 15  # not measured on hardware; long enough for `allocatable` to show it
    fault_config: float = 300  # between two reads of mindx-dl-fault-config
    # HAMi's plugin and scheduler.
    hami_first_report: float = 1  # after it starts
    hami_report: float = 30  # between two reports
    hami_registration: float = 15  # between two times that the scheduler reads the reports
    hami_handshake: float = 60  # until the scheduler gives up on a plugin that does not report

    def faster(self, factor: float) -> Self:
        """Return these delays divided by `factor`, which keeps the order of events."""
        return self.model_copy(update={name: seconds / factor for name, seconds in self})


class SimulatedMachine(BaseModel):
    """The name, the chips and the timing of one simulated node."""

    name: str
    stack: Literal["MindCluster", "HAMi", "HuaweiCloud"] = "MindCluster"
    chip_type: str = ""  # as the stack names it, such as Ascend910, Ascend910B3 or ascend-1980
    chips: int = 0
    duo: bool = False
    split: ChipSplit | None = None
    hot_reset: bool = False
    family: str = ""  # such as A2 or A3
    delays: Delays = Delays()
    seed: int | None = None  # makes the node's random choices repeatable
    labels: dict[str, str] = {}  # that the node has before a sync


class SandboxSettings(BaseModel):
    """The settings of one sandbox, which the supervisor process reads from the sandbox's folder."""

    bin_dir: Path
    machines: list[SimulatedMachine] = []
    without: set[SimulatedPart] = set()
    rescheduler: bool = False


@dataclass(frozen=True)
class SandboxFolder:
    """The paths of the files in a sandbox's folder.

    The reconciler deletes only the subfolder `run/`, never the sandbox's folder itself.
    """

    root: Path

    @property
    def lock(self) -> Path:
        """The path of the lock file, which contains the pid of the sandbox's supervisor process.

        The file stays locked while any process of the sandbox runs.
        """
        return self.root / "npu-reconciler-sandbox.lock"

    @property
    def background_lock(self) -> Path:
        """The lock file of the optional background program that is stopped together with the sandbox.

        The file contains the program's pid, and stays locked while the program runs.
        """
        return self.root / "npu-reconciler-guest.lock"

    @property
    def run(self) -> Path:
        return self.root / "run"

    @property
    def kubeconfig(self) -> Path:
        return self.kubeconfig_of("admin")

    @property
    def authority(self) -> Path:
        return self.run / "ca.pem"

    @property
    def certificate(self) -> Path:
        """The path of the certificate with which the sandbox's servers serve on loopback."""
        return self.run / "cert.pem"

    @property
    def private_key(self) -> Path:
        return self.run / "key.pem"

    @property
    def audit_log(self) -> Path:
        return self.run / "audit.log"

    @property
    def settings(self) -> Path:
        """The path of the sandbox's settings file.

        The reconciler deletes the folder `run/` only if the settings file exists there. So the file needs a
        name that no other program uses.
        """
        return self.run / "npu-reconciler-sandbox.json"

    def kubeconfig_of(self, user: str) -> Path:
        return self.run / f"{user}.kubeconfig"

    def log_of(self, program: str) -> Path:
        return self.run / f"{program}.log"
