"""Arranges the imported objects as the files of a repository."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from reconciler.ascend.labels import ACCELERATOR_TYPE
from reconciler.ascend.stack_settings import STACK_TITLES
from reconciler.core import objects
from reconciler.core.findings import Finding, warning
from reconciler.core.objects import Json, Key, defined_kind, dig, scale_target
from reconciler.core.wording import count, short_list
from reconciler.desired import job_config_maps
from reconciler.desired.importer.field_managers import skip_reason
from reconciler.desired.importer.node_pools import group_into_pools, nodes_with_uncounted_chips
from reconciler.desired.importer.server_defaults import strip_server_fields

_ROOT = "desired-state"
_SHORT_NAMES = {objects.VCJOB: "vcjob", objects.ACJOB: "acjob", objects.CRD: "crd"}
_MAX_EXAMPLES = 3


@dataclass(frozen=True)
class ImportedRepository:
    """The result of the `import` command: the files to write, and the warnings to show.

    `files` maps the path of each file to the objects in that file.
    """

    files: dict[str, list[Json]]
    findings: list[Finding]


def build_repository(
    live: Sequence[Json], nodes: Sequence[Json], crds: Iterable[Json], managers: Collection[str]
) -> ImportedRepository:
    """Return the files of a new repository that declares the `live` objects, and NodePools for `nodes`.

    Objects that were created with kubectl are imported. Objects that were created by a field manager in
    `managers` are also imported.
    """
    schemas = {
        (*defined_kind(crd), version["name"]): dig(version, "schema", "openAPIV3Schema") or {}
        for crd in crds
        for version in crd["spec"]["versions"]
    }
    keys = {Key.of(body) for body in live}
    autoscaled = {scale_target(body) for body in live if Key.of(body).group_kind == objects.AUTOSCALER}
    files: dict[str, list[Json]] = defaultdict(list)
    skipped: dict[str, list[Key]] = defaultdict(list)
    for body in sorted(live, key=Key.of):
        key = Key.of(body)
        if (reason := skip_reason(body, managers)) is not None:
            skipped[reason].append(key)
            continue
        schema = schemas.get((*key.group_kind, body["apiVersion"].rpartition("/")[2]))
        is_job_config = job_config_maps.job_name_of(key, keys) is not None
        files[_file_path(key)].append(
            strip_server_fields(
                body, managers, schema, autoscaled=key in autoscaled, is_job_config=is_job_config
            )
        )
    if pools := group_into_pools(nodes):
        files[f"{_ROOT}/pools.yaml"] = pools
    findings = [
        warning(
            "not-imported", f"did not import {count(len(group), 'object')} ({_examples(group)}): {reason}"
        )
        for reason, group in sorted(skipped.items())
        if reason
    ]
    if uncounted := nodes_with_uncounted_chips(nodes):
        message = (
            f"no NodePool has the chips of {short_list(uncounted)}, because no device plugin lists whole "
            "chips there; check the device plugin and import again, or write the NodePool by hand"
        )
        findings.append(warning("not-imported", message))
    for pool in pools:
        if reason := _why_product_is_guessed(pool["spec"]):
            message = (
                f"the product {pool['spec']['product']} of NodePool {pool['metadata']['name']} is a guess, "
                f"because {reason}; check that spec.product names the correct server model"
            )
            findings.append(warning("guessed", message))
    return ImportedRepository(dict(sorted(files.items())), findings)


def _why_product_is_guessed(spec: Json) -> str:
    if "stack" in spec:
        return f"{STACK_TITLES[spec['stack']]} names only the type of chip"
    if ACCELERATOR_TYPE in spec.get("withoutLabels", ()):
        return f"its nodes have no label {ACCELERATOR_TYPE}"
    return ""


def _file_path(key: Key) -> str:
    """Return the path of the file to which an imported object is written.

    Characters that are unsafe in a file name are replaced, so two objects can get the same path.
    """
    kind = _SHORT_NAMES.get(key.group_kind, key.kind.lower())
    if key.group_kind == objects.NAMESPACE:
        return f"{_ROOT}/{key.name}/{kind}.yaml"
    safe_name = re.sub("[^-a-z0-9.]", "-", key.name.lower()).lstrip(".")[:200]
    return f"{_ROOT}/{key.namespace or '_cluster'}/{safe_name}.{kind}.yaml"


def _examples(keys: Sequence[Key]) -> str:
    shown = ", ".join(map(str, keys[:_MAX_EXAMPLES]))
    return f"{shown}, …" if len(keys) > _MAX_EXAMPLES else shown
