"""The files of an imported repository."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from reconciler.ascend.labels import ACCELERATOR_TYPE
from reconciler.core import objects
from reconciler.core.findings import Finding, warning
from reconciler.core.objects import Json, Key, defined_kind, dig, scale_target
from reconciler.core.wording import count
from reconciler.desired import job_config_maps
from reconciler.desired.importer.field_managers import passed_over
from reconciler.desired.importer.node_pools import pools_of
from reconciler.desired.importer.server_defaults import tidy

_ROOT = "desired-state"
_SHORT_NAMES = {objects.VCJOB: "vcjob", objects.ACJOB: "acjob", objects.CRD: "crd"}
_NAMED = 3


@dataclass(frozen=True)
class Imported:
    files: dict[str, list[Json]]
    findings: list[Finding]


def imported(
    live: Sequence[Json], nodes: Iterable[Json], crds: Iterable[Json], managers: Collection[str]
) -> Imported:
    schemas = {
        (*defined_kind(crd), version["name"]): dig(version, "schema", "openAPIV3Schema") or {}
        for crd in crds
        for version in crd["spec"]["versions"]
    }
    keys, scaled = (
        {Key.of(each) for each in live},
        {scale_target(each) for each in live if Key.of(each).group_kind == objects.AUTOSCALER},
    )
    files: dict[str, list[Json]] = defaultdict(list)
    left: dict[str, list[Key]] = defaultdict(list)
    for body in sorted(live, key=Key.of):
        key = Key.of(body)
        if (why := passed_over(body, managers)) is not None:
            left[why].append(key)
            continue
        schema = schemas.get((*key.group_kind, body["apiVersion"].rpartition("/")[2]))
        seed = job_config_maps.job_of(key, keys) is not None
        files[_file(key)].append(tidy(body, managers, schema, autoscaled=key in scaled, seed=seed))
    if pools := pools_of(nodes):
        files[f"{_ROOT}/pools.yaml"] = pools
    findings = [
        warning("not-imported", f"{count(len(keys), 'object')} left out ({_some(keys)}): {why}")
        for why, keys in sorted(left.items())
        if why
    ]
    for pool in (each for each in pools if ACCELERATOR_TYPE in each["spec"].get("withoutLabels", ())):
        guess = f"the product {pool['spec']['product']} of NodePool {pool['metadata']['name']} is a guess"
        findings.append(warning("guessed", f"{guess}, since its nodes have no {ACCELERATOR_TYPE}; check it"))
    return Imported(dict(sorted(files.items())), findings)


def _file(key: Key) -> str:
    """Names that differ only in what a file's name cannot hold share a file."""
    kind = _SHORT_NAMES.get(key.group_kind, key.kind.lower())
    folder = key.name if key.group_kind == objects.NAMESPACE else key.namespace or "_cluster"
    name = (
        kind
        if key.group_kind == objects.NAMESPACE
        else f"{re.sub('[^-a-z0-9.]', '-', key.name.lower()).lstrip('.')[:200]}.{kind}"
    )
    return f"{_ROOT}/{folder}/{name}.yaml"


def _some(keys: Sequence[Key]) -> str:
    return ", ".join([*map(str, keys[:_NAMED]), *(["…"] if len(keys) > _NAMED else [])])
