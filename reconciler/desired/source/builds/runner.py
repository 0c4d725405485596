"""Runs kustomize or helm in a temporary folder, with limits on time and output."""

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
from reconciler.desired.source.builds.inputs import BuildInputs
from reconciler.desired.source.builds.stderr_masking import mask_stderr

TIMEOUT = 300
MAX_OUTPUT = 128 * 2**20


@dataclass
class Workspace:
    """The temporary folder of one build, which contains a copy of the build's inputs."""

    folder: Path
    inputs: BuildInputs
    source: Location
    inline_values: str = field(default="", repr=False)  # a HelmChart's own values, to mask in errors

    @property
    def repository(self) -> Path:
        """The folder that contains the copied inputs."""
        return self.folder / "repository"

    def run(self, program: str, *arguments: str | Path, env: Mapping[str, str] | None = None) -> bytes:
        """Run `program` (kustomize or helm) in the temporary folder, and return the program's stdout.

        The program gets no kubeconfig and none of the `RECONCILER_*` environment variables.
        """
        if shutil.which(program) is None:
            raise Failure(
                "build",
                f"cannot build the kustomization or chart, because {program} was not found; "
                f"install {program}, and put it on PATH",
                self.source,
            )
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RECONCILER_")}
        with (
            tempfile.TemporaryFile() as output,
            subprocess.Popen(
                [program, *arguments],
                cwd=self.repository,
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
                stderr = process.communicate(timeout=TIMEOUT)[1].decode(errors="replace")
            except subprocess.TimeoutExpired:
                raise Failure(
                    "build",
                    f"{program} did not finish in {TIMEOUT}s; "
                    "check that the remote Kustomize bases and Helm repositories are reachable",
                    self.source,
                ) from None
            finally:
                with suppress(ProcessLookupError):
                    if process.returncode is None:
                        os.killpg(process.pid, signal.SIGKILL)
            if process.returncode:
                self.inputs.check_syntax(stderr)
                stderr = stderr.replace(f"{self.repository}/", "").replace(f"{self.folder}/", "")
                raise Failure(
                    "build",
                    f"{program} failed: {mask_stderr(stderr, self.inputs, self.inline_values)}",
                    self.source,
                )
            if output.seek(0, os.SEEK_END) > MAX_OUTPUT:
                raise Failure(
                    "limit",
                    f"{program} printed more than {MAX_OUTPUT // 2**20} MiB; "
                    "split the kustomization or chart into several smaller ones",
                    self.source,
                )
            output.seek(0)
            return output.read()
