"""ConfigMaps that git declares and the cluster then writes to. Their data in git is only how they begin."""

from collections.abc import Container

from reconciler.ascend import rank_table
from reconciler.core.objects import ACJOB, CONFIG_MAP, VCJOB, Key

JOB_KINDS = {kind for _, kind in (VCJOB, ACJOB)}


def job_of(key: Key, declared: Container[Key]) -> str | None:
    """The name of the job that such a ConfigMap is for."""
    if key.group_kind != CONFIG_MAP:
        return None
    for prefix in (rank_table.CONFIG_MAP, rank_table.RESET_CONFIG_MAP):
        if key.name.startswith(prefix):
            return key.name.removeprefix(prefix)
    job = key.name.removeprefix(rank_table.FAULT_CONFIG_MAP)  # anybody might use that prefix
    return (
        job
        if job != key.name and any(Key(*kind, key.namespace, job) in declared for kind in (VCJOB, ACJOB))
        else None
    )
