"""Runs kustomize or helm."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from reconciler.core.errors import Failure
from reconciler.core.findings import Location
from reconciler.desired.source.builds.inputs import Inputs
from reconciler.desired.source.builds.stderr_masking import harmless

TIMEOUT = 300
MAX_OUTPUT = 128 * 2**20


@dataclass
class Workshop:
    """A temporary copy of a build's inputs."""

    folder: Path
    inputs: Inputs
    source: Location
    values: str = field(default="", repr=False)  # those that are in no file

    @property
    def copy(self) -> Path:
        return self.folder / "repository"

    def run(self, program: str, *arguments: str | Path, env: Mapping[str, str] | None = None) -> bytes:
        if shutil.which(program) is None:
            raise Failure("build", f"this needs {program}; install it, and put it on PATH", self.source)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RECONCILER_")}
        with (
            tempfile.TemporaryFile() as output,
            subprocess.Popen(
                [program, *arguments],
                cwd=self.copy,
                env={
                    **inherited,
                    "KUBECONFIG": str(self.folder / "no-cluster"),
                    "GIT_TERMINAL_PROMPT": "0",
                    **(env or {}),
                },
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                start_new_session=True,
            ) as process,
        ):
            try:
                complaint = process.communicate(timeout=TIMEOUT)[1].decode(errors="replace")
            except subprocess.TimeoutExpired:
                raise Failure(
                    "build", f"{program} did not end in {TIMEOUT}s; check what it fetches", self.source
                ) from None
            finally:
                with suppress(ProcessLookupError):
                    if process.returncode is None:
                        os.killpg(process.pid, signal.SIGKILL)
            if process.returncode:
                self.inputs.check(complaint)
                complaint = complaint.replace(f"{self.copy}/", "").replace(f"{self.folder}/", "")
                raise Failure(
                    "build", f"{program} failed: {harmless(complaint, self.inputs, self.values)}", self.source
                )
            if output.seek(0, os.SEEK_END) > MAX_OUTPUT:
                raise Failure(
                    "limit", f"{program} printed over {MAX_OUTPUT // 2**20} MiB; split it", self.source
                )
            output.seek(0)
            return output.read()
