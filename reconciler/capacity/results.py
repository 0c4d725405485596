"""What a plan tells a reviewer beyond its changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from reconciler.core.findings import Location
from reconciler.core.objects import Json, Key
from reconciler.scheduling.answer import Answer
from reconciler.state.ledger import Isolation, Move

Effect = Literal["restarts", "stops", "starts"]


class Impact(NamedTuple):
    key: Key
    effect: Effect
    pods: int
    chips: int
    nodes: int | None  # None where it is not known
    component: bool = False
    drift: bool = False


class Tally(NamedTuple):
    wanted: int = 0
    healthy: int = 0


class PoolUse(NamedTuple):
    pool: str  # empty for what is in no pool, or may go in several
    resource: str
    before: Tally
    after: Tally


class Problem(NamedTuple):
    kind: Literal["unplaced", "stalled", "uncounted"]
    key: Key
    certain: bool
    message: str
    source: Location | None = None


@dataclass(frozen=True)
class Fit:
    answer: Answer
    pools: Sequence[PoolUse]
    problems: Sequence[Problem]


class Loss(NamedTuple):
    """Losses that have the same outcome, each on its own."""

    places: Sequence[tuple[str, str]]  # a node and a chip, which is empty for the whole node
    certain: bool
    strands: tuple[Key, ...]

    @property
    def of_nodes(self) -> bool:
        return not self.places[0][1]

    @property
    def names(self) -> list[str]:
        return [" ".join(filter(None, each)) for each in self.places]


@dataclass(frozen=True)
class Headroom:
    chip: Answer
    node: Answer
    losses: Sequence[Loss]


@dataclass(frozen=True)
class Consequences:
    """What changed policies would do now, that the stored ones would not; and the reverse."""

    moves: Sequence[Move]
    isolations: Sequence[Isolation]
    spared: Sequence[Move]
    released: Sequence[Isolation]


@dataclass(frozen=True)
class Review:
    offline: bool
    base: str | None = None  # the commit that tells its own changes from drift
    settings: Sequence[
        tuple[str, Any, Any]
    ] = ()  # those of reconciler.yaml that change: a path, before and after
    created: Mapping[Key, Json] = field(default_factory=dict)  # with Secrets masked
    impacts: Sequence[Impact] = ()
    fit: Fit | None = None  # None where nothing asks for chips
    headroom: Headroom | None = None  # None where nothing is reschedulable
    consequences: Consequences | None = None  # None where no policy changes
