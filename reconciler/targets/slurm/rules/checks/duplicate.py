"""Rule `duplicate`: a partition, QOS, account or user must not be declared twice."""

from collections.abc import Iterator

from reconciler.core.findings import Finding
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import Rule
from reconciler.targets.slurm.rules.common import SLURM, declared_slurm


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    slurm = declared_slurm(desired)
    spec = slurm.cluster.spec
    names_by_field = {
        "partitions": [partition.id for partition in spec.partitions],
        "qos": [qos.name.lower() for qos in spec.qos],
        "accounts": [account.name.lower() for account in spec.accounts],
        "users": [user.name.lower() for user in spec.users],
    }
    for field, names in names_by_field.items():
        first_index: dict[str, int] = {}
        for index, name in enumerate(names):
            first = first_index.setdefault(name, index)
            if first != index:
                message = (
                    f"{name} is already declared at {slurm.at(field, first)}; "
                    "remove or rename one of the two declarations"
                )
                yield RULE.error(message, slurm.at(field, index))


RULE = Rule(
    id="duplicate",
    topic=SLURM,
    error_when=("Two partitions, QOS, accounts or users have the same name"),
    check_repository=check_repository,
    waivable=False,
)
