"""Rule `login-pool`: finds a partition that includes the login nodes, which are not meant to run jobs."""

from collections.abc import Iterator

from reconciler.core.findings import Finding, errors_in
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import Rule
from reconciler.targets.slurm.rules.common import SLURM, cluster_annotations, declared_slurm


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    if errors_in(desired.findings):  # the pools are checked only when all documents could be read
        return
    slurm = declared_slurm(desired)
    spec = slurm.cluster.spec
    for index, partition in enumerate(spec.partitions):
        for position, pool in enumerate(partition.node_pool_ids):
            if pool == spec.login_node_pool_id:
                message = (
                    f"NodePool {pool} is the login pool, where no job should run; "
                    f"remove it from partition {partition.id}"
                )
                yield RULE.error(message, slurm.at("partitions", index, "node_pool_ids", position))


RULE = Rule(
    id="login-pool",
    topic=SLURM,
    error_when=("A partition includes the NodePool of the login nodes"),
    check_repository=check_repository,
    waiver_annotations=cluster_annotations,
)
