"""What a sandbox is made of, and where it keeps its files."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel


class Part(StrEnum):
    """What is simulated, and can be left out."""

    KUBELET = "kubelet"
    NODED = "noded"
    CLUSTERD = "clusterd"
    VOLCANO = "volcano"
    OPERATOR = "operator"


class Split(StrEnum):
    """How a node offers its chips, if not whole."""

    DYNAMIC = "dynamic"
    STATIC = "static"
    SHARED = "shared"


class Machine(BaseModel):
    name: str
    chip_type: str = ""
    chips: int = 0
    duo: bool = False
    split: Split | None = None
    hot_reset: bool = False


class Settings(BaseModel):
    bin_dir: Path
    machines: list[Machine] = []
    without: set[Part] = set()
    rescheduler: bool = False


@dataclass(frozen=True)
class Home:
    """A sandbox's folder. Only `run/` is ever deleted."""

    root: Path

    @property
    def lock(self) -> Path:
        """Holds the supervisor's pid, and stays locked while any of the sandbox's processes lives."""
        return self.root / "npu-reconciler-sandbox.lock"

    @property
    def guest_lock(self) -> Path:
        """Likewise, for a process that is left running beside the sandbox."""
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
        """Also marks `run/` as ours to delete, so no other program may have a file of this name."""
        return self.run / "npu-reconciler-sandbox.json"

    def kubeconfig_of(self, user: str) -> Path:
        return self.run / f"{user}.kubeconfig"

    def log_of(self, program: str) -> Path:
        return self.run / f"{program}.log"
