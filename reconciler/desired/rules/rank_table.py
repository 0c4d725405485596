"""Rules about RankTables. A pod that looks in the wrong place waits for its table for ever."""

import posixpath
from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.ascend import rank_table
from reconciler.core.findings import Finding, Location, error, warning
from reconciler.core.objects import ACJOB, CONFIG_MAP, DEPLOYMENT, Key, dig
from reconciler.desired.rules.context import Context
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate

_RULE = "rank-table"


def wiring(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    for template in workload.npu_templates:
        for path, volume in template.listed("volumes"):
            config_map = str(dig(volume, "configMap", "name"))
            if config_map.startswith(rank_table.CONFIG_MAP):
                yield from _config_map(workload, config_map, template.at(*path, "configMap", "name"), context)
            elif volume.get("name") == rank_table.VOLUME:
                for source in ("hostPath", "nfs"):
                    if isinstance(folder := dig(volume, source, "path"), str):
                        yield from _folder(
                            workload, folder, source, template.at(*path, source, "path"), context
                        )
            else:
                continue
            yield from _labels(workload, template)


def _config_map(
    workload: DeclaredWorkload, name: str, where: Location, context: Context
) -> Iterator[Finding]:
    key = workload.manifest.key
    if name != (wanted := rank_table.CONFIG_MAP + key.name):
        yield error(
            _RULE, f"the Operator writes the RankTable of {key} to the ConfigMap {wanted}; mount that", where
        )
    elif Key(*CONFIG_MAP, key.namespace, name) not in context.keys:
        message = (
            f"this repository has no ConfigMap {name}, and the Operator looks for it only once; declare it"
        )
        yield warning(_RULE, message, where)


def _folder(
    workload: DeclaredWorkload, folder: str, source: str, where: Location, context: Context
) -> Iterator[Finding]:
    key, operators = workload.manifest.key, context.components.rank_table_dir
    root, own = posixpath.split(posixpath.normpath(folder))
    wanted = rank_table.folder(key.namespace, key.name)
    right = (
        f"{operators or rank_table.ROOT}/{wanted}" if source == "hostPath" else posixpath.join(root, wanted)
    )
    if folder.rstrip("/") == right or posixpath.join(root, own) == (
        operators or rank_table.ROOT
    ):  # or all the jobs' folders
        return
    if own != wanted or operators:
        yield error(_RULE, f"the Operator writes the RankTable of {key} to {right}; mount that", where)
    else:
        yield warning(
            _RULE,
            f"the Operator writes to {rank_table.ROOT} unless it mounts another folder; "
            f"check that it has {root}",
            where,
        )


def _labels(workload: DeclaredWorkload, template: PodTemplate) -> Iterator[Finding]:
    manifest = workload.manifest
    if workload.kind != ACJOB and vendor.RING_CONTROLLER not in workload.own_labels:
        message = (
            f"the Operator writes no RankTable for {manifest.key}; "
            f"add {vendor.RING_CONTROLLER} to its own labels"
        )
        yield error(_RULE, message, manifest.at("metadata", "labels"))
    if workload.kind == DEPLOYMENT and template.labels.get(vendor.DEPLOY_NAME) != manifest.key.name:
        message = (
            f"the Operator finds a Deployment's pods by label; add {vendor.DEPLOY_NAME}: {manifest.key.name}"
        )
        yield error(_RULE, message, template.at("metadata", "labels", vendor.DEPLOY_NAME))
