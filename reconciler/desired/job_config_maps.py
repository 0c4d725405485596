"""Recognizes the ConfigMaps that MindCluster writes to while a job runs, such as the job's RankTable.

Git declares only the initial data of these ConfigMaps, so a later change to the data is not drift.
"""

from collections.abc import Container

from reconciler.ascend import rank_table
from reconciler.core.objects import ACJOB, CONFIG_MAP, VCJOB, Key

JOB_KINDS = {kind for _, kind in (VCJOB, ACJOB)}


def job_name_of(key: Key, declared: Container[Key]) -> str | None:
    """Return the name of the job that the ConfigMap `key` belongs to.

    Return None if `key` is not one of the ConfigMaps that MindCluster writes to while a job runs. `declared`
    contains the keys of all objects in the repository.
    """
    if key.group_kind != CONFIG_MAP:
        return None
    for prefix in (rank_table.CONFIG_MAP, rank_table.RESET_CONFIG_MAP):
        if key.name.startswith(prefix):
            return key.name.removeprefix(prefix)
    if not key.name.startswith(rank_table.FAULT_CONFIG_MAP):
        return None
    # Unrelated ConfigMaps may have this prefix too, so the job must be declared.
    job = key.name.removeprefix(rank_table.FAULT_CONFIG_MAP)
    return job if any(Key(*kind, key.namespace, job) in declared for kind in (VCJOB, ACJOB)) else None
