"""Rule `schema`: finds fields of a SlurmCluster that are valid alone, but not together."""

from collections.abc import Iterator

from reconciler.core.findings import Finding
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import Rule
from reconciler.targets.slurm.formats import value_formats
from reconciler.targets.slurm.items import DesiredSlurm
from reconciler.targets.slurm.rules.common import SLURM, declared_slurm


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    slurm = declared_slurm(desired)
    yield from _check_defaults(slurm)
    if not slurm.on_vertex:
        yield from _check_vertex_only_fields(slurm)


def _check_defaults(slurm: DesiredSlurm) -> Iterator[Finding]:
    """Yield an error for each default value that conflicts with a related field.

    `default_time` must not be above `max_time`, and `default_qos` must be in the list `qos`. Slurm would
    discard a conflicting default value, so the cluster would never match git.
    """
    for key, item in slurm.items.items():
        default_time = value_formats.parse_seconds(item.values.get("DefaultTime", "-1"))
        max_time = value_formats.parse_seconds(item.values.get("MaxTime", "-1"))
        if default_time and max_time is not None and default_time > max_time:
            message = (
                f"the default_time of {key} is above its max_time; lower default_time, or raise max_time"
            )
            yield RULE.error(message, item.at("DefaultTime"))
        qos = item.values.get("DefaultQOS")
        if qos and qos not in item.values.get("QOS", qos).split(","):
            message = f"{key} is not allowed to use its default QOS {qos}; add {qos} to its qos list"
            yield RULE.error(message, item.at("DefaultQOS"))


def _check_vertex_only_fields(slurm: DesiredSlurm) -> Iterator[Finding]:
    spec = slurm.cluster.spec
    paths = [
        *((field,) for field in ("config", "node_sets") if getattr(spec, field)),
        *(
            ("partitions", index, "config")
            for index, partition in enumerate(spec.partitions)
            if partition.config
        ),
    ]
    for path in paths:
        message = (
            f"the field `{path[-1]}` is allowed only with `platform: vertex`; "
            "put these settings in slurm.conf"
        )
        yield RULE.error(message, slurm.at(*path))


RULE = Rule(
    id="schema",
    topic=SLURM,
    error_when=(
        "`default_time` is above `max_time`, or `default_qos` is not in the `qos` list, or "
        "`config` or `node_sets` is set without `platform: vertex`"
    ),
    check_repository=check_repository,
    waivable=False,
)
