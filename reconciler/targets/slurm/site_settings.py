"""The operator's settings: where Slurm is, and how it is restarted. They never come from the repository."""

import posixpath
import shlex
from typing import Annotated

from pydantic import AfterValidator, Field

from reconciler.api.models import StrictModel
from reconciler.api.value_types import Duration, pattern_validator
from reconciler.targets.slurm.formats.conf_file import INCLUDE, folder_of


def _words(command: str) -> str:
    if not shlex.split(command):
        raise ValueError("write a command, such as ssh -i KEY")
    return command


# A path goes into slurm.conf, which has no way to quote one.
Path = Annotated[
    str,
    pattern_validator(r"(/[\w.@+-]+)+", 1000, "write an absolute path of letters, digits and _.@+-"),
    AfterValidator(posixpath.normpath),
]
Command = Annotated[str, Field(min_length=1)]


class Site(StrictModel):
    host: (
        Annotated[str, pattern_validator(r"\w[\w.@:-]*", 300, "write a host for ssh, such as root@ctl")]
        | None
    ) = None
    ssh: Annotated[str, AfterValidator(_words)] = "ssh"
    conf: Path = "/etc/slurm/slurm.conf"
    include: Path | None = None
    restart: Command | None = None
    distribute: Command | None = None
    return_within: Annotated[Duration, Field(gt=0)] = 30
    kubernetes: bool = False

    @property
    def file(self) -> str:
        """The one that is ours."""
        return self.include or posixpath.join(posixpath.dirname(self.conf), INCLUDE)

    def path(self, name: str) -> str:
        return f"{folder_of(self.file)}/{name}"

    def place(self, path: str) -> str:
        return f"{self.host}:{path}" if self.host else path
