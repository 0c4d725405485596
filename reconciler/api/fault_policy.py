"""The FaultPolicy kind, which says which pods fault handling may move, and how.

If a policy does not set a field, the value comes from another policy. If no policy sets the field, the
default is used.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from reconciler.api.models import Declaration, StrictModel, is_unset
from reconciler.api.value_types import (
    Count,
    CountOrPercent,
    Duration,
    FaultMode,
    LabelKey,
    Labels,
    Name,
)

Reaction = Literal["ignore", "move"]


class BreakerSpec(StrictModel):
    """The settings of the circuit breaker.

    The circuit breaker stops moves and new automatic isolations when a large part of the cluster looks
    faulty.
    """

    enabled: bool | None = Field(
        default=None, description="Whether the circuit breaker can trip. Default: true."
    )
    max_faulty_nodes: CountOrPercent | None = Field(
        default=None,
        description=(
            "The circuit breaker trips if more than this many nodes become faulty within the period in the "
            "field `window`. Write a count or a percentage. Default: 20%."
        ),
    )
    max_faulty_chips: CountOrPercent | None = Field(
        default=None,
        description=(
            "The circuit breaker trips if more than this many chips are faulty, unless they are all on one "
            "node. Write a count or a percentage. Default: 50%."
        ),
    )
    window: Duration | None = Field(
        default=None,
        description=(
            "The period in which newly faulty nodes are counted for the limit `maxFaultyNodes`. Default: 10m."
        ),
    )


class FaultPolicySpec(StrictModel):
    """The settings of a FaultPolicy: which pods the policy covers, and when and how those pods are moved."""

    namespaces: Annotated[list[Name], Field(min_length=1)] | None = Field(
        default=None, description="The namespaces that the policy covers. Default: all."
    )
    match_labels: Labels = Field(
        default={},
        description="The policy covers a pod only if the pod or the pod's workload has all of these labels.",
    )
    mode: FaultMode | None = Field(
        default=None,
        description=(
            "What happens to a pod on a faulty chip. With `grace`, the pod is evicted. With `force`, the "
            "pod is deleted immediately. With `off`, the pod is not moved."
        ),
    )
    group_by: Literal["pod", "owner"] | None = Field(
        default=None,
        description=(
            "Which pods are moved together. With `pod`, each pod is moved alone. With `owner`, all pods of "
            "a workload are moved together. The default depends on the workload's kind."
        ),
    )
    group_label: LabelKey | None = Field(
        default=None,
        description=(
            "A label key that groups pods. Pods are moved together if they are in the same namespace and "
            "have the same value for this label."
        ),
    )
    sub_health: Reaction | None = Field(
        default=None,
        description=(
            "Whether to move pods off a sub-healthy chip, which is a chip that is degraded but still "
            "works. Default: `ignore`."
        ),
    )
    network: Reaction | None = Field(
        default=None,
        description="Whether to move pods off a chip that has a network fault. Default: `ignore`.",
    )
    replace_first: bool | None = Field(
        default=None,
        exclude_if=is_unset,
        description=(
            "Whether a Deployment's pod that still works is evicted only after its replacement pod is Ready. "
            "Default: true."
        ),
    )
    take_over_after: Duration | None = Field(
        default=None,
        description=(
            "How long to wait for Volcano to move a pod before the reconciler moves the pod. Default: 30s."
        ),
    )
    gather_for: Duration | None = Field(
        default=None,
        description=(
            "How long to wait after a fault before an eviction group is evicted, so that further faults are "
            "handled in the same eviction. Default: 5s."
        ),
    )
    node_lost_after: Duration | None = Field(
        default=None,
        description=(
            "The pods of a node are moved after the node has been NotReady for this long. Default: 60s."
        ),
    )
    grace_period: Duration | None = Field(
        default=None, description="The time limit for an evicted pod to terminate. Default: 900s."
    )
    placement_timeout: Duration | None = Field(
        default=None,
        description=(
            "The time after which a move is reported as blocked. This limit applies to waiting for the move "
            "to start, and to waiting for the replacement pod to be scheduled. Default: 120s."
        ),
    )
    replacement_timeout: Duration | None = Field(
        default=None, description="The time limit for a replacement pod to become Ready. Default: 10m."
    )
    backoff: Duration | None = Field(
        default=None,
        description=(
            "The delay before a replica is moved again. The delay applies if the replica's replacement pod "
            "also gets a fault within an hour. The delay doubles with each further move. Default: 10s."
        ),
    )
    max_attempts: Count | None = Field(
        default=None,
        description=(
            "After this many failed replacement pods, the replica is not moved again until you run "
            "`reconciler resume`. Default: 3."
        ),
    )
    max_moves_per_workload: Count | None = Field(
        default=None,
        description=(
            "The maximum number of moves in progress for one workload. By default there is no limit for "
            "pods that have failed, and the limit is 1 for pods that still work."
        ),
    )
    # These apply to the whole cluster, whichever pods the policy covers.
    max_moves: Count | None = Field(
        default=None,
        description="The maximum number of moves in progress in the whole cluster. Default: 20.",
    )
    boot_grace: Duration | None = Field(
        default=None,
        description=(
            "The grace period after a node becomes Ready. During this period, the node's faults do not "
            "count for `escalation` in a ChipPolicy or for the circuit breaker. Default: 5m."
        ),
    )
    breaker: BreakerSpec = BreakerSpec()

    @model_validator(mode="after")
    def _check_one_grouping(self) -> Self:
        if self.group_by and self.group_label:
            raise ValueError("groupBy and groupLabel are both set; set either groupBy or groupLabel")
        return self


class FaultPolicy(Declaration):
    """Says when and how pods are moved off faulty chips and nodes."""

    spec: FaultPolicySpec
