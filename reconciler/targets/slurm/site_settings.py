"""The settings that say how to reach and restart a Slurm controller.

The settings come from the file that `--slurm` names, and never from git.
"""

import posixpath
import shlex
from typing import Annotated

from pydantic import AfterValidator, Field

from reconciler.api.models import StrictModel
from reconciler.api.value_types import Duration, pattern_validator
from reconciler.targets.slurm.formats.conf_file import DEFAULT_FILE_NAME, folder_of


def _check_command(command: str) -> str:
    if not shlex.split(command):
        raise ValueError("the command is empty; write a command, such as ssh -i KEY")
    return command


# These paths are written into slurm.conf, which cannot quote special characters.
Path = Annotated[
    str,
    pattern_validator(
        r"(/[\w.@+-]+)+", 1000, "not a valid path; write an absolute path with only letters, digits and _.@+-"
    ),
    AfterValidator(posixpath.normpath),
]
Command = Annotated[str, Field(min_length=1)]


class Site(StrictModel):
    """The content of the settings file that `--slurm` names. docs/slurm.md describes each field."""

    host: (
        Annotated[
            str,
            pattern_validator(
                r"\w[\w.@:-]*", 300, "not a valid host; write a host for ssh, such as root@ctl"
            ),
        ]
        | None
    ) = None
    ssh: Annotated[str, AfterValidator(_check_command)] = "ssh"
    conf: Path = "/etc/slurm/slurm.conf"
    include: Path | None = None
    restart: Command | None = None
    distribute: Command | None = None
    return_within: Annotated[Duration, Field(gt=0)] = 30
    kubernetes: bool = False

    @property
    def managed_file(self) -> str:
        """The path of the file that the reconciler writes, and that slurm.conf includes."""
        return self.include or posixpath.join(posixpath.dirname(self.conf), DEFAULT_FILE_NAME)

    def in_folder(self, name: str) -> str:
        """Return the path of the file `name` in the reconciler's folder on the Slurm controller."""
        return f"{folder_of(self.managed_file)}/{name}"

    def with_host(self, path: str) -> str:
        """Format a path on the Slurm controller for a message, as `host:path` if the controller is remote."""
        return f"{self.host}:{path}" if self.host else path
