"""Rules about a `SlurmCluster` that need no Slurm. Most of what they refuse would kill slurmctld."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from reconciler.core import well_known
from reconciler.core.findings import Finding, error, errors_in, warning
from reconciler.core.waivers import waived_rules
from reconciler.core.wording import join_with_and, suggestion
from reconciler.desired.model import Desired
from reconciler.targets.slurm import items
from reconciler.targets.slurm.formats import value_formats
from reconciler.targets.slurm.items import DesiredSlurm, of_kind, slurm_of

IMMUTABLE = "vertex-immutable"
_WAIVABLE = ("login-pool", "priority", "vertex", IMMUTABLE)


def slurm_rules(desired: Desired) -> list[Finding]:
    if (slurm := slurm_of(desired)) is None:
        return []
    unread = errors_in(desired.findings)  # a missing pool may be in a document that was already reported
    found = [
        *_duplicates(slurm),
        *(() if unread else _pools(slurm, desired)),
        *_default_partition(slurm),
        *_priority(slurm),
        *_preemption(slurm),
        *_defaults(slurm),
        *_cycles(slurm),
        *_platform(slurm),
    ]
    return _unwaived(found, desired)


def vertex_immutables(base: Desired, desired: Desired) -> list[Finding]:
    old, new = slurm_of(base), slurm_of(desired)
    if not (old and new and old.on_vertex and new.on_vertex and old.cluster.key == new.cluster.key):
        return []
    before, after = (of_kind(each.items, items.SETTING) for each in (old, new))
    changed = {
        name: after[name].source if name in after else new.at()
        for name in sorted((before.keys() | after.keys()) - set(items.PHASES))
        if name not in before or name not in after or before[name].values != after[name].values
    }
    if old.cluster.spec.home_directory_storage != new.cluster.spec.home_directory_storage:
        changed["homeDirectoryStorage"] = new.at("home_directory_storage")
    fix = f"make a new cluster, or if this one allows it, annotate it with {well_known.ALLOW}: {IMMUTABLE}"
    return _unwaived(
        [error(IMMUTABLE, f"Vertex fixes {name} at creation; {fix}", at) for name, at in changed.items()],
        desired,
    )


def _unwaived(findings: list[Finding], desired: Desired) -> list[Finding]:
    slurm = slurm_of(desired)
    assert slurm
    annotated = waived_rules(slurm.cluster.metadata.annotations)
    waived = {*annotated, *desired.revision.config.allow}.intersection(_WAIVABLE)
    return [each for each in findings if each.rule not in waived]


def _duplicates(slurm: DesiredSlurm) -> Iterator[Finding]:
    spec = slurm.cluster.spec
    lists = {
        "partitions": [each.id for each in spec.partitions],
        **{
            field: [each.name.lower() for each in getattr(spec, field)]
            for field in ("qos", "accounts", "users")
        },
    }
    for field, names in lists.items():
        first: dict[str, int] = {}
        for index, name in enumerate(names):
            if first.setdefault(name, index) != index:
                message = (
                    f"{name} is already declared at {slurm.at(field, first[name])}; remove or rename one"
                )
                yield error("duplicate", message, slurm.at(field, index))


def _pools(slurm: DesiredSlurm, desired: Desired) -> Iterator[Finding]:
    spec = slurm.cluster.spec
    uses = [
        (pool, slurm.at("partitions", index, "node_pool_ids", place))
        for index, each in enumerate(spec.partitions)
        for place, pool in enumerate(each.node_pool_ids)
    ]
    for pool, at in uses:
        if pool == spec.login_node_pool_id:
            yield error(
                "login-pool", f"{pool} is the login pool, where no job should run; remove it here", at
            )
    uses += [(spec.login_node_pool_id, slurm.at("login_node_pool_id"))] if spec.login_node_pool_id else []
    for pool, at in (each for each in uses if each[0] not in desired.pools):
        hint = suggestion(pool, desired.pools) if desired.pools else "declare it"
        yield error("unknown-pool", f"there is no NodePool {pool}; {hint}", at)


def _default_partition(slurm: DesiredSlurm) -> Iterator[Finding]:
    spec = slurm.cluster.spec
    ids, named = [each.id for each in spec.partitions], spec.default_partition_id
    if named and named not in ids:
        message = f"there is no partition {named}; {suggestion(named, ids)}"
        yield error("default-partition", message, slurm.at("default_partition_id"))
    for index, each in enumerate(spec.partitions):
        if each.default and each.id != (named := named or each.id):
            message = f"{named} is the default partition already; keep one"
            yield error("default-partition", message, slurm.at("partitions", index, "default"))


def _setting(slurm: DesiredSlurm, name: str) -> str | None:
    item = slurm.items.get(items.key(items.SETTING, name))
    return item.values[items.VALUE] if item else None


def _priority(slurm: DesiredSlurm) -> Iterator[Finding]:
    weights = [name for name in of_kind(slurm.items, items.SETTING) if name.startswith("PriorityWeight")]
    if weights and _setting(slurm, "PriorityType") not in (None, value_formats.MULTIFACTOR):
        fix = "use that, or remove the weights"
        message = f"only {value_formats.MULTIFACTOR} heeds {join_with_and(weights)}; {fix}"
        yield warning("priority", message, slurm.at("scheduling", "priority_type"))


def _preemption(slurm: DesiredSlurm) -> Iterator[Finding]:
    """Where git sets one of the two, slurm.conf may set the other; the check of the candidate tells."""
    kind, mode = _setting(slurm, "PreemptType"), _setting(slurm, "PreemptMode")
    if mode is None:
        return
    at, words = slurm.at("scheduling", "preempt_mode"), set(mode.split(","))
    acts = bool(words - {"OFF", "GANG", "WITHIN"})
    if "SUSPEND" in words and "GANG" not in words:
        yield error("preemption", "only gang scheduling resumes a suspended job; write SUSPEND,GANG", at)
    elif kind == "preempt/none" and acts:
        yield error("preemption", f"{kind} preempts nothing; set the mode OFF, or another type", at)
    elif kind not in (None, "preempt/none") and not acts:
        yield error("preemption", f"{kind} needs a mode; write CANCEL, REQUEUE or SUSPEND,GANG", at)
    for name, item in of_kind(slurm.items, items.PARTITION).items():
        if item.values.get("PreemptMode") == "SUSPEND" and "GANG" not in words:
            message = f"partition {name} suspends jobs, which only gang scheduling resumes; add GANG at {at}"
            yield error("preemption", message, item.at("PreemptMode"))


def _defaults(slurm: DesiredSlurm) -> Iterator[Finding]:
    """Slurm would drop these, and so never be in sync."""
    for key, item in slurm.items.items():
        usual, most = (
            value_formats.seconds_of(item.values.get(each, "-1")) for each in ("DefaultTime", "MaxTime")
        )
        if usual and most is not None and usual > most:
            yield error(
                "schema", f"{key} has a default time above its limit; lower it", item.at("DefaultTime")
            )
        if (qos := item.values.get("DefaultQOS")) and qos not in item.values.get("QOS", qos).split(","):
            yield error("schema", f"{key} lacks its default QOS; add {qos} to its qos", item.at("DefaultQOS"))


def _cycles(slurm: DesiredSlurm) -> Iterator[Finding]:
    for kind, field, relation in ((items.ACCOUNT, "Parent", "is under"), (items.QOS, "Preempt", "preempts")):
        found = of_kind(slurm.items, kind)
        try:
            TopologicalSorter({k: v.values.get(field, "").split(",") for k, v in found.items()}).prepare()
        except CycleError as cycle:
            names = cycle.args[1][::-1]
            message = f"{f' {relation} '.join(names)}; break the circle"
            yield error("cycle", message, found[names[0]].at(field))


def _platform(slurm: DesiredSlurm) -> Iterator[Finding]:
    spec = slurm.cluster.spec
    if not slurm.on_vertex:
        paths = [
            *((field,) for field in ("config", "node_sets") if getattr(spec, field)),
            *(("partitions", index, "config") for index, each in enumerate(spec.partitions) if each.config),
        ]
        for path in paths:
            message = f"{path[-1]} is for platform: vertex; put such keys in your own slurm.conf"
            yield error("schema", message, slurm.at(*path))
        return
    for field in ("partitions", "login_node_pool_id", "home_directory_storage"):
        if not getattr(spec, field):
            yield error("vertex", f"Vertex needs {field}; add it", slurm.at())
    for field in (each for each in ("qos", "accounts", "users") if getattr(spec, each)):
        yield warning("vertex", f"Vertex has no field for {field}, so they go nowhere", slurm.at(field))
    if spec.config and of_kind(slurm.items, items.SETTING).keys() - set(items.PHASES):
        message = "Vertex takes either config, or accounting and scheduling; keep one"
        yield error("vertex", message, slurm.at("config"))
