"""The results of a plan's capacity checks, which the reports show beside the changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from reconciler.core.findings import Location
from reconciler.core.objects import Json, Key
from reconciler.remediation.budget_forecast import BudgetBlock
from reconciler.scheduling.answer import Answer
from reconciler.state.ledger import Isolation, Move

ImpactKind = Literal["restarts", "stops", "starts"]


class Impact(NamedTuple):
    """How many pods of one workload a sync restarts, stops or starts."""

    key: Key
    effect: ImpactKind
    pods: int
    chips: int
    nodes: int | None  # None if unknown
    component: bool = False  # the workload is one of the vendor's components
    drift: bool = False  # the change corrects drift, and does not come from the revision
    batch: int | None = None  # on how many nodes at a time the reconciler replaces the pods, for a `rollout`


class Downtime(NamedTuple):
    """A warning that a revision leaves a workload without a Ready replica for a time."""

    key: Key
    message: str
    source: Location | None = None  # None for the workload's own line


class ChipCounts(NamedTuple):
    """How many chips pods request, and how many healthy chips there are."""

    wanted: int = 0
    healthy: int = 0


class PoolUsage(NamedTuple):
    """The requested and the healthy chips of one NPU resource in one pool, before and after a sync."""

    pool: str  # empty for nodes that are in no pool, and for pods that may run in several pools
    resource: str
    before: ChipCounts
    after: ChipCounts


class FitProblem(NamedTuple):
    """A reason why the pods of one workload will not, or might not, get chips."""

    kind: Literal["unplaced", "stalled", "uncounted"]
    key: Key
    certain: bool
    message: str
    source: Location | None = None


@dataclass(frozen=True)
class Fit:
    """Whether all of a revision's pods can be scheduled, with the usage of each pool and any problems."""

    answer: Answer
    pools: Sequence[PoolUsage]
    problems: Sequence[FitProblem]


class FailureScenario(NamedTuple):
    """A set of chips or nodes whose failures put the same workloads at risk.

    If any one of these chips or nodes fails, the pods of `workloads_at_risk` might not be rescheduled.
    """

    locations: Sequence[tuple[str, str]]  # each is a node and a chip; the chip is empty for the whole node
    certain: bool  # some pod certainly cannot be rescheduled
    workloads_at_risk: tuple[Key, ...]  # the workloads whose pods may not be rescheduled

    @property
    def is_node_failure(self) -> bool:
        """Whether the scenario is about the failure of a whole node, rather than of a single chip."""
        _, chip = self.locations[0]
        return not chip

    @property
    def names(self) -> list[str]:
        """The name of each chip or node of this scenario, as text for messages."""
        return [f"{node} {chip}".rstrip() for node, chip in self.locations]


class BlockedWorkload(NamedTuple):
    """A workload whose pods a PodDisruptionBudget would keep on a failed chip."""

    key: Key
    block: BudgetBlock
    certain: bool  # otherwise a pod may still go: when it stops being Ready, or when Volcano deletes it


@dataclass(frozen=True)
class Headroom:
    """Whether all pods can be rescheduled after the failure of any one chip, and of any one node."""

    chip: Answer
    node: Answer
    scenarios: Sequence[FailureScenario]  # the certain ones first
    blocked: Sequence[BlockedWorkload] = ()


@dataclass(frozen=True)
class PolicyPreview:
    """How a revision's policies would change what fault handling does now."""

    moves: Sequence[Move]  # new or changed moves
    isolations: Sequence[Isolation]  # new isolations
    cancelled_moves: Sequence[Move]  # moves that would no longer happen
    released: Sequence[Isolation]  # isolations that would end

    @property
    def is_empty(self) -> bool:
        return not (self.moves or self.isolations or self.cancelled_moves or self.released)


class ExpectedMove(NamedTuple):
    """A pod that a MaintenancePlan is expected to move."""

    workload: Key
    pod: str  # empty if the pod does not exist yet
    node: str
    destination: str
    stops_first: str  # why the pod is evicted before its replacement starts, or ""


class DrainObstacle(NamedTuple):
    """Something that a MaintenancePlan waits for."""

    node: str  # empty if it keeps the plan from starting any further node
    workload: Key | None
    reason: str
    is_certain: bool = True

    def as_stop(self) -> str:
        """Return the end of a sentence about the plan, for an obstacle that does not pass by itself."""
        if self.workload is None:
            return f"{'would' if self.is_certain else 'might'} stop: {self.reason}"
        return f"would stop at {self.node}, where a pod of {self.workload} stays: {self.reason}"


class ExpectedBatch(NamedTuple):
    """Nodes that a MaintenancePlan is expected to drain at the same time."""

    nodes: Sequence[str]
    moves: Sequence[ExpectedMove]
    waits: Sequence[DrainObstacle]  # the jobs on these nodes that have to finish
    awaits_room_from: Sequence[Key] = ()  # the batch starts only after some of these jobs have finished
    has_started: bool = False
    is_cut_short: bool = False  # the forecast ended before the batch was full


@dataclass(frozen=True)
class MaintenanceForecast:
    """What a MaintenancePlan is expected to do with the nodes that it has left."""

    name: str
    version: str
    is_caused_by_revision: bool
    total: int
    pending: Sequence[str]
    max_unavailable: int
    steps: Sequence[str]
    has_burn_in: bool
    out_of_service: Mapping[str, str]  # the nodes that count for `max_unavailable` now, with the reasons
    batches: Sequence[ExpectedBatch]
    later_nodes: Sequence[str]  # in a large cluster, the nodes after the last batch that was forecast
    later_waits: Sequence[DrainObstacle]
    stops: Sequence[DrainObstacle]

    @property
    def unreached_nodes(self) -> list[str]:
        """The nodes that the plan would not start, because it stops before them."""
        reached = {*self.later_nodes, *(node for batch in self.batches for node in batch.nodes)}
        return [node for node in self.pending if node not in reached]


@dataclass(frozen=True)
class Review:
    """The information that a plan shows in addition to its changes and findings.

    Examples are fit and headroom.
    """

    offline: bool
    base: str | None = None  # the commit to compare with, which separates the revision's changes from drift
    # Each setting of reconciler.yaml that changes: its path, its old value and its new value.
    settings: Sequence[tuple[str, Any, Any]] = ()
    created: Mapping[Key, Json] = field(default_factory=dict)  # the new objects, with Secrets masked
    impacts: Sequence[Impact] = ()
    fit: Fit | None = None  # None if nothing requests chips
    headroom: Headroom | None = None  # None if fault handling would move no pod
    policy_preview: PolicyPreview | None = None  # None if no policy changes
    downtime: Sequence[Downtime] = ()
    maintenance: Sequence[MaintenanceForecast] = ()  # of the plans that have nodes left
