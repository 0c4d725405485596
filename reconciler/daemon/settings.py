"""The settings of `run` that come from the command line."""

import re
from dataclasses import dataclass

from reconciler.core.errors import Failure
from reconciler.forges.address import ForgeAddress

LISTEN = "127.0.0.1:8080"


@dataclass(frozen=True)
class Settings:
    """The options of `run` that control its loops and its web server."""

    interval: float  # seconds between polls of git
    dry_run: bool
    webhook: str | None  # the name of the forge whose webhooks are accepted
    listen: str | None
    statuses: ForgeAddress | None  # where to set commit statuses

    @property
    def address(self) -> tuple[str, int]:
        """The host and port that the web server listens on."""
        match = re.fullmatch(r"\[?([^\[\]]+?)\]?:([0-9]{1,5})", self.listen or LISTEN)
        if not match or int(match[2]) > 65535:
            raise Failure(
                "usage", f"--listen {self.listen} is not a valid address; use HOST:PORT, such as {LISTEN}"
            )
        return match[1], int(match[2])
