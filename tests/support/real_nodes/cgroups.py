"""A cgroup in each of the machine's hierarchies, below the cgroup of the process that creates it."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_REMOVAL_TIMEOUT = 60


def hierarchies():
    """Return the mount point and the mount options of each cgroup v1 hierarchy."""
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    return {Path(point): options for _, point, kind, options, *_ in mounts if kind == "cgroup"}


@dataclass(frozen=True)
class Cgroup:
    folders: tuple[Path, ...]

    @classmethod
    def current(cls):
        lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
        paths = {controllers.split(",")[0]: path.lstrip("/") for _, controllers, path in lines}
        return cls(
            tuple(
                point / paths[option]
                for point, options in hierarchies().items()
                for option in options.split(",")
                if option in paths
            )
        )

    def child(self, name):
        return Cgroup(tuple(folder / name for folder in self.folders))

    def create(self, owner):
        for folder in self.folders:
            folder.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems"):  # no process can join while these are empty
                if (folder / name).exists():
                    (folder / name).write_text((folder.parent / name).read_text())
            for path in (folder, *folder.iterdir()):
                os.chown(path, owner, owner)

    def set(self, name, value):
        for folder in self.folders:
            if (folder / name).exists():
                (folder / name).write_text(str(value))

    def joined(self, command):
        """Return a command line that joins this cgroup, and then runs `command`."""
        script = 'while [ "$1" != -- ]; do echo $$ > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
        return ["sh", "-c", script, "sh", *self.folders, "--", *command]

    def remove(self):
        """Kill every process in this cgroup or below it, and remove the cgroups."""
        deadline = time.monotonic() + _REMOVAL_TIMEOUT
        while left := [Path(path) for top in self.folders for path, _, _ in os.walk(top, topdown=False)]:
            assert time.monotonic() < deadline, f"cannot remove the cgroup {left[0]}"
            for folder in left:
                _kill_members(folder)
            for folder in left:
                with suppress(OSError):  # busy until its processes have exited
                    folder.rmdir()
            time.sleep(0.02)


def _kill_members(folder):
    with suppress(OSError):  # the cgroup or the process may be gone already
        for pid in (folder / "cgroup.procs").read_text().split():
            os.kill(int(pid), signal.SIGKILL)
    with suppress(OSError):  # runc freezes a container to update it, and a frozen process cannot die
        if (folder / "freezer.state").exists():
            (folder / "freezer.state").write_text("THAWED")
