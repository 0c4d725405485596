"""Rule `default-partition`: at most one partition is the default, and that partition must be declared."""

from collections.abc import Iterator

from reconciler.core.findings import Finding
from reconciler.core.wording import suggestion
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import Rule
from reconciler.targets.slurm.rules.common import SLURM, declared_slurm


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    slurm = declared_slurm(desired)
    spec = slurm.cluster.spec
    ids = [partition.id for partition in spec.partitions]
    default_id = spec.default_partition_id
    if default_id and default_id not in ids:
        message = f"there is no partition {default_id}; {suggestion(default_id, ids)}"
        yield RULE.error(message, slurm.at("default_partition_id"))
    for index, partition in enumerate(spec.partitions):
        if not partition.default:
            continue
        default_id = default_id or partition.id
        if partition.id != default_id:
            message = f"both {default_id} and {partition.id} are set as the default partition; keep one"
            yield RULE.error(message, slurm.at("partitions", index, "default"))


RULE = Rule(
    id="default-partition",
    topic=SLURM,
    error_when=("There are two default partitions, or the default partition does not exist"),
    check_repository=check_repository,
    waivable=False,
)
