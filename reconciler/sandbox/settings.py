"""A sandbox's settings, and the paths of its files."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel


class SimulatedPart(StrEnum):
    """A simulated component, which `--without` can leave out."""

    KUBELET = "kubelet"
    NODED = "noded"
    CLUSTERD = "clusterd"
    VOLCANO = "volcano"
    OPERATOR = "operator"


class ChipSplit(StrEnum):
    """How a node offers its chips when it does not offer whole chips."""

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
    """The settings of one sandbox. The supervisor reads them from a file in the sandbox's folder."""

    bin_dir: Path
    machines: list[SimulatedMachine] = []
    without: set[SimulatedPart] = set()
    rescheduler: bool = False


@dataclass(frozen=True)
class SandboxFolder:
    """The paths in a sandbox's folder. Only its subfolder `run/` is ever deleted."""

    root: Path

    @property
    def lock(self) -> Path:
        """The file with the supervisor's pid. It stays locked while any process of the sandbox runs."""
        return self.root / "npu-reconciler-sandbox.lock"

    @property
    def background_lock(self) -> Path:
        """The locked file with the pid of a program that runs beside the sandbox, if there is one."""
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
        """The settings file.

        It also marks `run/` as safe to delete, so its name must be one that no other program uses.
        """
        return self.run / "npu-reconciler-sandbox.json"

    def kubeconfig_of(self, user: str) -> Path:
        return self.run / f"{user}.kubeconfig"

    def log_of(self, program: str) -> Path:
        return self.run / f"{program}.log"
