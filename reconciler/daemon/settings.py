"""The settings of `reconciler run` that come from the command line."""

import re
from dataclasses import dataclass

from reconciler.core.errors import Failure
from reconciler.forges.address import ForgeAddress

DEFAULT_LISTEN_ADDRESS = "127.0.0.1:8080"


@dataclass(frozen=True)
class DaemonSettings:
    """The options of `reconciler run` that control the daemon's loops and web server."""

    interval: float  # seconds between polls of git
    dry_run: bool
    webhook: str | None  # the name of the forge whose webhooks are accepted
    listen: str | None
    statuses: ForgeAddress | None  # where to set commit statuses

    @property
    def address(self) -> tuple[str, int]:
        """The host and port that the web server listens on."""
        match = re.fullmatch(r"\[?([^\[\]]+?)\]?:([0-9]{1,5})", self.listen or DEFAULT_LISTEN_ADDRESS)
        if not match or int(match[2]) > 65535:
            raise Failure(
                "usage",
                f"--listen {self.listen} is not valid; use HOST:PORT, such as {DEFAULT_LISTEN_ADDRESS}",
            )
        return match[1], int(match[2])
