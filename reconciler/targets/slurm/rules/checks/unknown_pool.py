"""Rule `unknown-pool`: each NodePool that a SlurmCluster names must be declared, and list its nodes."""

from collections.abc import Iterator

from reconciler.core.findings import Finding, errors_in
from reconciler.core.wording import suggestion
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import Rule
from reconciler.targets.slurm.rules.common import SLURM, declared_slurm


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    if errors_in(desired.findings):  # a missing pool may be in a document that could not be read
        return
    slurm = declared_slurm(desired)
    spec = slurm.cluster.spec
    references = [
        (pool, slurm.at("partitions", index, "node_pool_ids", position))
        for index, partition in enumerate(spec.partitions)
        for position, pool in enumerate(partition.node_pool_ids)
    ]
    if spec.login_node_pool_id:
        references.append((spec.login_node_pool_id, slurm.at("login_node_pool_id")))
    for pool, source in references:
        if pool not in desired.pools:
            hint = suggestion(pool, desired.pools) if desired.pools else "declare it"
            yield RULE.error(f"there is no NodePool {pool}; {hint}", source)
    used = {pool for pool, _ in references}
    for name, declared in desired.pools.items():
        if declared.spec.node_selector and name in used:
            message = (
                f"{slurm.cluster.key} uses {declared.key}, but Slurm's nodes have no labels that a "
                "nodeSelector could match; list the pool's nodes under `nodes`"
            )
            yield RULE.error(message, desired.declared_in[declared.key].at("spec", "nodeSelector"))


RULE = Rule(
    id="unknown-pool",
    topic=SLURM,
    error_when=(
        "A partition or `login_node_pool_id` names a NodePool that is not declared, or has a `nodeSelector`"
    ),
    check_repository=check_repository,
    waivable=False,
)
