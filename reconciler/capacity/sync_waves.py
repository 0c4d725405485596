"""Whether a wave finds its chips before later waves, and the prune, have freed any."""

from collections.abc import Iterable, Iterator

from reconciler.api.documents import Manifest
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.results import Problem
from reconciler.core import sync_annotations
from reconciler.core.changes import Change
from reconciler.core.objects import Key
from reconciler.scheduling.placement import Placement


def awaited_below(manifests: Iterable[Manifest], changes: Iterable[Change]) -> int | None:
    """The last wave that has something to apply."""
    changed: set[Key] = {each.key for each in changes if each.result == "planned"}
    return max(
        (
            sync_annotations.wave_of(each.body)
            for each in manifests
            if each.key in changed or sync_annotations.is_hook(each.body)
        ),
        default=None,
    )


def deadlocks(tenancy: ProjectedCluster) -> Iterator[Problem]:
    workloads = {each.key: each for each in tenancy.workloads}
    judged = [each for each in tenancy.demands if each.judged]
    last = any(each.change and each.change.last for each in tenancy.workloads)
    for wave in sorted({workloads[each.key].wave for each in judged}):
        awaited = last or (tenancy.awaited_below is not None and wave < tenancy.awaited_below)
        later = {
            key: each
            for key, each in workloads.items()
            if each.wave > wave and each.change and (each.before or tenancy.starts_afresh(each))
        }
        if not (awaited and later):
            continue
        places, old = tenancy.with_old(later.values())
        packing = Placement(places, [*old, *(each for each in tenancy.demands if each.key not in later)])
        for demand in (
            each for each in judged if workloads[each.key].wave == wave and not packing.is_sure(each.need)
        ):
            manifest = workloads[demand.key].manifest
            message = (
                f"{demand.key} may not be placed: the sync waits for its wave before it frees the "
                "chips that it needs; free them in an earlier commit"
            )
            yield Problem("unplaced", demand.key, False, message, manifest.source if manifest else None)
