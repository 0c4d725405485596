"""The list of the validation rules for a `SlurmCluster`."""

from reconciler.desired.rules.rule import Rule
from reconciler.targets.slurm.rules.checks import (
    cycle,
    default_partition,
    duplicate,
    login_pool,
    preemption,
    priority,
    schema,
    unknown_pool,
    vertex,
    vertex_immutable,
)

# The rules run in this order, which is also the order of findings that point at the same line.
SLURM_RULES: tuple[Rule, ...] = (
    duplicate.RULE,
    login_pool.RULE,
    unknown_pool.RULE,
    default_partition.RULE,
    priority.RULE,
    preemption.RULE,
    schema.RULE,
    cycle.RULE,
    vertex.RULE,
    vertex_immutable.RULE,
)
