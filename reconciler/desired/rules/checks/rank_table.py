"""Rule `rank-table`: a pod must mount the RankTable from the place that the Ascend Operator writes to.

A RankTable lists the chips of a distributed job. A pod that looks in the wrong place waits forever.
"""

import posixpath
from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.ascend import rank_table
from reconciler.core.findings import Finding, Location
from reconciler.core.objects import ACJOB, CONFIG_MAP, DEPLOYMENT, Key, dig
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import mindcluster_templates
from reconciler.desired.rules.rule import JOBS, Rule
from reconciler.workloads.declared import RANK_TABLE_KINDS, DeclaredWorkload, PodTemplate


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    if workload.description.is_custom_resource and workload.kind not in RANK_TABLE_KINDS:
        return  # the Ascend Operator sees only what the controller creates, under other names and labels
    for template in mindcluster_templates(workload):
        for path, volume in template.spec_items("volumes"):
            config_map = str(dig(volume, "configMap", "name"))
            if config_map.startswith(rank_table.CONFIG_MAP):
                where = template.at(*path, "configMap", "name")
                yield from _check_config_map(workload.manifest.key, config_map, where, context)
            elif volume.get("name") == rank_table.VOLUME:
                for volume_type in ("hostPath", "nfs"):
                    folder = dig(volume, volume_type, "path")
                    if isinstance(folder, str):
                        where = template.at(*path, volume_type, "path")
                        yield from _check_folder(workload.manifest.key, folder, volume_type, where, context)
            else:
                continue
            yield from _check_labels(workload, template)


def _check_config_map(key: Key, name: str, where: Location, context: RuleContext) -> Iterator[Finding]:
    expected = rank_table.CONFIG_MAP + key.name
    if name != expected:
        message = (
            f"this volume names the wrong ConfigMap: the Ascend Operator writes the RankTable of {key} to "
            f"the ConfigMap {expected}; mount that ConfigMap"
        )
        yield RULE.error(message, where)
    elif Key(*CONFIG_MAP, key.namespace, name) not in context.keys:
        message = (
            f"this repository has no ConfigMap {name}, and the Ascend Operator looks for that ConfigMap "
            "only once, with no retry; declare the ConfigMap"
        )
        yield RULE.warning(message, where)


def _check_folder(
    key: Key, folder: str, volume_type: str, where: Location, context: RuleContext
) -> Iterator[Finding]:
    declared_root = context.components.rank_table_dir
    operator_root = declared_root or rank_table.ROOT
    parent, name = posixpath.split(posixpath.normpath(folder))
    expected_name = rank_table.job_folder(key.namespace, key.name)
    if volume_type == "hostPath":
        expected = f"{operator_root}/{expected_name}"
    else:  # the path on the NFS server is unknown, so only its last part can be checked
        expected = posixpath.join(parent, expected_name)
    mounts_all_jobs = posixpath.join(parent, name) == operator_root
    if folder.rstrip("/") == expected or mounts_all_jobs:
        return
    if name != expected_name or declared_root:
        yield RULE.error(
            f"this volume has the wrong path: the Ascend Operator writes the RankTable of {key} to "
            f"{expected}; mount that folder",
            where,
        )
    else:
        message = (
            f"this volume expects RankTables under {parent}, but the Ascend Operator writes RankTables to "
            f"{rank_table.ROOT} by default; check that your Operator mounts {parent} from the host at "
            f"{rank_table.ROOT} in the Operator's container"
        )
        yield RULE.warning(message, where)


def _check_labels(workload: DeclaredWorkload, template: PodTemplate) -> Iterator[Finding]:
    manifest = workload.manifest
    if workload.kind != ACJOB and vendor.RING_CONTROLLER not in workload.own_labels:
        message = (
            f"the Ascend Operator writes no RankTable for {manifest.key}, because a label is missing; add "
            f"{vendor.RING_CONTROLLER} to the workload's own labels"
        )
        yield RULE.error(message, manifest.at("metadata", "labels"))
    if workload.kind == DEPLOYMENT and template.labels.get(vendor.DEPLOY_NAME) != manifest.key.name:
        message = (
            "the Ascend Operator cannot find this Deployment's pods, because a label is missing or wrong; "
            f"add {vendor.DEPLOY_NAME}: {manifest.key.name} to the pod template's labels"
        )
        yield RULE.error(message, template.at("metadata", "labels", vendor.DEPLOY_NAME))


RULE = Rule(
    id="rank-table",
    topic=JOBS,
    error_when=(
        "A pod mounts its RankTable from a folder or ConfigMap that the Ascend Operator does not write to. "
        "Or the workload lacks a label that the Operator needs to write the RankTable"
    ),
    warning_when=(
        "A pod mounts its RankTable from a ConfigMap that the repository does not declare. Or the pod "
        "mounts a non-default folder, and the repository does not configure the Ascend Operator to write "
        "there"
    ),
    check_workload=check_workload,
)
