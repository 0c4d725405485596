"""Between a `SlurmCluster` and a cluster of Vertex AI's `modelDevelopmentClusters`, both ways."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic.alias_generators import to_camel

from reconciler.api import parsing
from reconciler.api.documents import Document
from reconciler.api.kinds import CPU, NodePool
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, warning
from reconciler.core.objects import FieldPath, Json, dig, value_at
from reconciler.targets.slurm.formats import value_formats
from reconciler.targets.slurm.kind import Accounting, Partition, Scheduling, SlurmCluster, SlurmClusterSpec

_OURS_ALONE = {"platform", "qos", "accounts", "users"}
_LITERAL = ("config", "labels")  # maps whose keys are no fields
_SHAPES: dict[FieldPath, Any] = {("accounting",): Accounting, ("scheduling",): Scheduling}


class Imported(NamedTuple):
    files: dict[str, list[Json]]
    findings: list[Finding]


def slurm_spec(cluster: SlurmCluster) -> Json:
    spec = cluster.spec
    body = spec.model_dump(by_alias=True, exclude_defaults=True, exclude=_OURS_ALONE)
    body["partitions"] = list(map(_exported, spec.partitions))
    for name, mark in Scheduling.marks():
        if mark.form is value_formats.weight and (value := getattr(spec.scheduling, name)) is not None:
            body["scheduling"][to_camel(name)] = int(mark.form(value))
    if default := next((each.id for each in spec.partitions if each.default), None):
        body["defaultPartitionId"] = default
    return {key: value for key, value in body.items() if value != {}}


def _exported(partition: Partition) -> Json:
    given = {mark.key: getattr(partition, name) for name, mark in partition.marks()}
    config = {key: value for key, value in given.items() if value is not None} | partition.config
    return {"id": partition.id, "nodePoolIds": partition.node_pool_ids} | (
        {"config": config} if config else {}
    )


def imported(document: Document) -> Imported:
    body, findings = _camel(document.body), list[Finding]()
    spec = dig(body, "orchestratorSpec", "slurmSpec")
    if not isinstance(spec, dict):
        message = "there is no orchestratorSpec.slurmSpec; give the JSON of one Slurm cluster"
        raise Failure("schema", message, document.source)
    name = str(body.get("name") or body.get("displayName") or "vertex").rpartition("/")[2]
    name = re.sub("[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "vertex"
    for path, shape in {(): SlurmClusterSpec, **_SHAPES}.items():
        known = {to_camel(field) for field in shape.model_fields.keys() - _OURS_ALONE}
        part = value_at(spec, path)
        for field in sorted(part.keys() - known) if isinstance(part, dict) else ():
            del part[field]
            message = f"{'.'.join(map(str, (*path, field)))} is not known, and is left out"
            findings.append(warning("not-imported", message, document.source))
    if isinstance(spec.get("partitions"), list):
        spec["partitions"] = list(map(_with_fields, spec["partitions"]))
    cluster = _declaration(SlurmCluster, name, {"platform": "vertex"} | spec, document)
    pools = list(_pools(body, name, document, findings))
    files = {"desired-state/pools.yaml": pools, "desired-state/slurm.yaml": [cluster]}
    return Imported({file: bodies for file, bodies in files.items() if bodies}, findings)


def _camel(value: Any) -> Any:
    if isinstance(value, dict):
        return {to_camel(str(k)): v if k in _LITERAL else _camel(v) for k, v in value.items()}
    return list(map(_camel, value)) if isinstance(value, list) else value


def _with_fields(partition: Any) -> Any:
    """What its `config` says, as our own fields where we have one."""
    if not isinstance(partition, dict) or not isinstance(partition.get("config", {}), dict):
        return partition
    fields = {mark.key.lower(): (to_camel(name), mark) for name, mark in Partition.marks()}
    found: Json = {"id": None, "nodePoolIds": []} | partition
    rest = dict(found.pop("config", {}))
    for key in [each for each in rest if str(each).lower() in fields]:
        name, mark = fields[key.lower()]
        with suppress(ValueError):
            mark.form(str(rest[key]))
            found[name] = rest.pop(key)
    return found | ({"config": rest} if rest else {})


def _pools(body: Json, cluster: str, document: Document, findings: list[Finding]) -> Iterator[Json]:
    pools = body.get("nodePools")
    for pool in pools if isinstance(pools, list) else ():
        name, sizes = dig(pool, "id"), dig(pool, "scalingSpec")
        size = str(dig(sizes, "maxNodeCount") or dig(sizes, "minNodeCount") or 0)
        if not re.fullmatch("[0-9]{1,9}", size):
            findings.append(warning("not-imported", f"pool {name} has no count of nodes", document.source))
            size = "0"
        nodes = [f"{cluster}-{name}-" + (f"[0-{int(size) - 1}]" if int(size) > 1 else "0")] * bool(int(size))
        yield _declaration(NodePool, name, {"product": CPU, "nodes": nodes}, document)


def _declaration(kind: type[NodePool | SlurmCluster], name: Any, spec: Json, document: Document) -> Json:
    def line_of(path: FieldPath) -> int | None:
        spelt: FieldPath = ()
        for step in ("orchestratorSpec", "slurmSpec", *path[1:]) if kind is SlurmCluster else ("nodePools",):
            keys = part if isinstance(part := value_at(document.body, spelt), dict) else ()
            spelt = (*spelt, next((each for each in keys if to_camel(str(each)) == step), step))
        return document.line_of(spelt)

    body = {
        "apiVersion": well_known.API_VERSION,
        "kind": kind.__name__,
        "metadata": {"name": name},
        "spec": spec,
    }
    if isinstance(problems := parsing.parse(kind, Document(body, document.source, line_of)), list):
        raise Failure(problems[0].rule, problems[0].message, problems[0].source)
    return body
