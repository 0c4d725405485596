"""Starts child processes that are killed when their parent process ends."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

_PR_SET_PDEATHSIG = 1


def spawn(
    command: Sequence[str | Path],
    log: IO[bytes],
    *,
    inherit: Sequence[int] = (),
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    """Start a child process that is killed when the parent process ends.

    Linux kills the child when the calling thread ends, even if the parent was stopped with `kill -9`.
    """
    parent = os.getpid()
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

    def die_with_parent() -> None:
        if prctl:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    return subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=inherit,
        start_new_session=True,  # Ctrl-C goes to the parent, which stops its children in order
        preexec_fn=die_with_parent,
    )


def last_lines(log: Path, number: int = 3) -> str:
    """Return the end of a log file, for an error message."""
    return "\n".join(line[:400] for line in log.read_text(errors="replace").strip().splitlines()[-number:])
