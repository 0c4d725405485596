"""Warns about the pending jobs that could start now, but could never start after a sync.

Slurm accepts a smaller partition or a lower limit, and leaves the jobs that exceed it pending for ever.
"""

from collections.abc import Iterator, Mapping, Sequence

from reconciler.core.changes import Change
from reconciler.core.findings import Finding, Location, warning
from reconciler.core.objects import Key
from reconciler.core.wording import count, join_with_and
from reconciler.targets.slurm import items
from reconciler.targets.slurm.diff import live_items
from reconciler.targets.slurm.diff.job_limits import ENFORCE_KEY, JobLimits, Obstacle
from reconciler.targets.slurm.formats import conf_file
from reconciler.targets.slurm.items import Values
from reconciler.targets.slurm.live_state import JobRequest, LiveSlurm, NodeResources
from reconciler.targets.slurm.stored_formats import SlurmInventory

RULE = "slurm-pending-job"

_MAX_JOBS_IN_MESSAGE = 5
_LIMIT_FIELDS = {
    *("Nodes", "State", "MaxTime", "MaxNodes", "AllowAccounts", "QOS", "Parent"),
    *("MaxWall", "MaxJobs", "MaxJobsPerUser", "GrpTRES", "MaxTRESPerUser"),
}


def could_affect_jobs(changes: Sequence[Change], live: LiveSlurm) -> bool:
    """Return whether a job is pending, and one of the changes concerns a limit."""
    changes_limit = any(
        change.key == ENFORCE_KEY or any(field.label in _LIMIT_FIELDS for field in change.fields)
        for change in changes
    )
    return changes_limit and any(job.state == "PENDING" for job in live.controller.jobs)


def pending_job_warnings(
    changes: Sequence[Change],
    live: LiveSlurm,
    stored: SlurmInventory | None,
    requests: Sequence[JobRequest],
    nodes: Mapping[str, NodeResources],
) -> Iterator[Finding]:
    """Yield one warning for each limit that would newly prevent pending jobs from ever starting.

    A deferred change counts too, because a later sync applies it.
    """
    values = _values_in_effect(live, stored)
    before = JobLimits(values, nodes, live)
    after = JobLimits(_with_changes(values, changes, live), nodes, live)
    blocked: dict[tuple[Key, str], list[tuple[str, Obstacle]]] = {}
    for request in sorted(requests, key=lambda request: request.job.number):
        if (obstacle := after.obstacle(request)) and not before.obstacle(request):
            blocked.setdefault((obstacle.key, obstacle.field), []).append((request.job.id, obstacle))
    for (key, field), jobs in blocked.items():
        first_id, obstacle = jobs[0]
        ids = [job_id for job_id, _ in jobs[:_MAX_JOBS_IN_MESSAGE]]
        if len(jobs) > len(ids):
            ids.append(f"{len(jobs) - len(ids)} more")
        message = (
            f"{count(len(jobs), 'pending job')} ({join_with_and(ids)}) could never run after this sync: "
            f"job {first_id} {obstacle.text}; sync later, or change or cancel each of these jobs"
        )
        yield warning(RULE, message, _source(changes, key, field))


def _values_in_effect(live: LiveSlurm, stored: SlurmInventory | None) -> dict[Key, Values]:
    partitions = live_items.controller_values(live)
    settings = partitions.pop(live_items.SETTINGS_KEY) | live_items.settings_in_effect(
        live.controller, stored
    )
    return {
        **(live.database.items if live.database else {}),
        **{items.key(items.PARTITION, name): values for name, values in partitions.items()},
        ENFORCE_KEY: {items.VALUE: settings.get(items.ENFORCE, "")},
    }


def _with_changes(
    values: Mapping[Key, Values], changes: Sequence[Change], live: LiveSlurm
) -> dict[Key, Values]:
    """Return `values` as they will be after the changes. Nothing that a job uses is deleted."""
    default_lines = conf_file.records(live.files.before, "partitionname")
    pairs = (pair for name, line in default_lines if name.upper() == "DEFAULT" for pair in line.pairs[1:])
    partition_defaults = items.normalize_values(items.PARTITION, pairs) | {"Nodes": ""}
    result = dict(values)
    for change in changes:
        if change.action == "delete":
            continue
        defaults = partition_defaults if change.key.kind == items.PARTITION else {}
        changed = {field.label: field.after or defaults.get(field.label) for field in change.fields}
        merged = {**result.get(change.key, {}), **changed}
        result[change.key] = {name: value for name, value in merged.items() if value}
    return result


def _source(changes: Sequence[Change], key: Key, field_name: str) -> Location | None:
    """Return the line in git that changes a field, or else the line that declares the changed item."""
    for change in changes:
        if change.key == key:
            return next((field.source for field in change.fields if field.label == field_name), change.source)
    return None
