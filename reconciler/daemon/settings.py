"""What the command line says about the loop."""

import re
from dataclasses import dataclass

from reconciler.core.errors import Failure
from reconciler.forges.address import Address, Forge

LISTEN = "127.0.0.1:8080"


@dataclass(frozen=True)
class Settings:
    interval: float
    dry_run: bool
    webhook: Forge | None
    listen: str | None
    statuses: Address | None

    @property
    def address(self) -> tuple[str, int]:
        given = re.fullmatch(r"\[?([^\[\]]+?)\]?:([0-9]{1,5})", self.listen or LISTEN)
        if not given or int(given[2]) > 65535:
            raise Failure("usage", f"--listen {self.listen} is no HOST:PORT; write one such as {LISTEN}")
        return given[1], int(given[2])
