"""Rule `vertex`: a cluster with `platform: vertex` must have the fields that Vertex AI accepts."""

from collections.abc import Iterator

from reconciler.core.findings import Finding
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import Rule
from reconciler.targets.slurm import items
from reconciler.targets.slurm.items import of_kind
from reconciler.targets.slurm.rules.common import SLURM, cluster_annotations, declared_slurm


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    slurm = declared_slurm(desired)
    if not slurm.on_vertex:
        return
    spec = slurm.cluster.spec
    for field in ("partitions", "login_node_pool_id", "home_directory_storage"):
        if not getattr(spec, field):
            yield RULE.error(f"Vertex AI requires the field {field}; add it", slurm.at())
    for field in ("qos", "accounts", "users"):
        if getattr(spec, field):
            message = f"Vertex AI has no field for `{field}`, so this list has no effect; remove the list"
            yield RULE.warning(message, slurm.at(field))
    if spec.config and of_kind(slurm.items, items.SETTING).keys() - set(items.PHASES):
        message = (
            "Vertex AI does not accept the field `config` together with `accounting` or `scheduling`; "
            "remove `config`, or remove `accounting` and `scheduling`"
        )
        yield RULE.error(message, slurm.at("config"))


RULE = Rule(
    id="vertex",
    topic=SLURM,
    error_when=(
        "A field that [Vertex](slurm.md#vertex-ai) needs is missing, "
        "or `config` is set together with accounting or scheduling settings"
    ),
    warning_when=("`qos`, `accounts` or `users` is set, but Vertex AI has no such field"),
    check_repository=check_repository,
    waiver_annotations=cluster_annotations,
)
