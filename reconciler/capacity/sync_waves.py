"""Finds the workloads that could block a sync while they wait for chips.

Such a workload needs chips that the sync frees only afterwards, in a later wave or by pruning.
"""

from collections.abc import Iterable, Iterator

from reconciler.api.documents import Manifest
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.results import FitProblem
from reconciler.core import sync_annotations
from reconciler.core.changes import Change
from reconciler.scheduling.placement import Placement


def last_wave_to_apply(manifests: Iterable[Manifest], changes: Iterable[Change]) -> int | None:
    """Return the last wave that has something to apply, or None if there is nothing to apply."""
    changed = {change.key for change in changes if change.result == "planned"}
    waves = (
        sync_annotations.wave_of(manifest.body)
        for manifest in manifests
        if manifest.key in changed or sync_annotations.is_hook(manifest.body)
    )
    return max(waves, default=None)


def find_wave_deadlocks(projected: ProjectedCluster) -> Iterator[FitProblem]:
    """Return a problem for each workload that could block the sync by waiting for chips.

    The sync waits until the workload is healthy. But the workload needs chips that only a later wave, or
    pruning, would free.
    """
    workloads = {workload.key: workload for workload in projected.workloads}
    must_fit = [demand for demand in projected.demands if demand.must_fit]
    # A prune that is marked to come last waits for the health of every wave.
    awaits_every_wave = any(
        workload.change and workload.change.prune_last for workload in projected.workloads
    )
    last_wave = projected.last_wave_to_apply
    for wave in sorted({workloads[demand.key].wave for demand in must_fit}):
        is_awaited = awaits_every_wave or (last_wave is not None and wave < last_wave)
        freed_later = {
            key: workload
            for key, workload in workloads.items()
            if workload.wave > wave
            and workload.change
            and (workload.base_sample_pods or projected.reschedules_all_pods(workload))
        }
        if not (is_awaited and freed_later):
            continue
        nodes, old_pods, surroundings = projected.with_old_pods(freed_later.values())
        new_pods = (demand for demand in projected.demands if demand.key not in freed_later)
        placement = Placement(nodes, [*old_pods, *new_pods], surroundings)
        for demand in must_fit:
            workload = workloads[demand.key]
            if workload.wave == wave and not placement.is_guaranteed(demand.requirements):
                message = (
                    f"{demand.key} might not be scheduled: it needs chips that other pods still use, and "
                    "the sync removes those pods only after this workload is healthy; "
                    "free those chips in an earlier commit"
                )
                source = workload.manifest.source if workload.manifest else None
                yield FitProblem("unplaced", demand.key, False, message, source)
