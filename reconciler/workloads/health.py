"""The health of an object, as its status shows it."""

from typing import Literal, NamedTuple

from reconciler.core.objects import Key


class Health(NamedTuple):
    state: Literal["healthy", "suspended", "progressing", "failed", "missing"]
    reason: str = ""

    @property
    def is_settled(self) -> bool:
        return self.state in ("healthy", "suspended")


class ObjectHealth(NamedTuple):
    api_version: str
    key: Key
    health: Health
