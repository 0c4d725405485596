"""A sandbox's settings, and the paths of the sandbox's files."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel


class SimulatedPart(StrEnum):
    """A simulated component of the sandbox. The option `--without` turns a component off."""

    KUBELET = "kubelet"
    NODED = "noded"
    CLUSTERD = "clusterd"
    VOLCANO = "volcano"
    OPERATOR = "operator"


class ChipSplit(StrEnum):
    """How a simulated node divides its chips among pods: as dynamic vNPUs, static vNPUs or shared chips."""

    DYNAMIC = "dynamic"
    STATIC = "static"
    SHARED = "shared"


class SimulatedMachine(BaseModel):
    """The name and chips of one simulated node."""

    name: str
    chip_type: str = ""
    chips: int = 0
    duo: bool = False
    split: ChipSplit | None = None
    hot_reset: bool = False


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
