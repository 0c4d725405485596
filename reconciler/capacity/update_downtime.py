"""Finds the workloads that an update would leave without a Ready replica."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload
from reconciler.capacity.results import Downtime
from reconciler.core import objects, sync_annotations
from reconciler.core.objects import GroupKind, Json, dig
from reconciler.workloads.declared import RANK_TABLE_KINDS, DeclaredWorkload
from reconciler.workloads.health import number_at
from reconciler.workloads.updates import SECOND_WORKLOAD, DowntimeCause, allows_all, covers_all, safe_limits


class _Update(NamedTuple):
    """A change of a workload's pod template."""

    workload: ProjectedWorkload
    declared: DeclaredWorkload
    replicas: int | None  # after the sync; None if only the cluster knows
    projected: ProjectedCluster

    @property
    def spec(self) -> Json:
        spec: Json = self.declared.manifest.body["spec"]
        return spec


def find_update_downtime(projected: ProjectedCluster, *, offline: bool) -> Iterator[Downtime]:
    """Yield each workload that has Ready pods now, and should have some afterwards, but has none between."""
    deleted = {workload.key[2:]: workload for workload in projected.workloads if workload.manifest is None}
    for workload in projected.workloads:
        declared, change = workload.declared, workload.change
        # A component serves no requests, and has no field for its strategy.
        if not (declared and change) or declared.manifest.component or not _keeps_pods(workload):
            continue
        cause, old = None, workload
        if (predecessor := deleted.get(workload.key[2:])) and _replaces(workload, predecessor):
            cause = DowntimeCause(f"it replaces {predecessor.key}, which is deleted first", SECOND_WORKLOAD)
            old = predecessor
        elif change.action == "recreate":
            cause = DowntimeCause("the sync deletes and recreates it", SECOND_WORKLOAD)
        elif workload.restarts:
            find_cause = _CAUSES.get(workload.key.group_kind, _of_other_kind)
            is_autoscaled = workload.live_size is not None or "/spec/replicas" in declared.manifest.ignored
            replicas = None if offline and is_autoscaled else workload.replicas
            cause = find_cause(_Update(workload, declared, replicas, projected))
        if cause and _serves_now(old, projected, offline=offline):
            message = (
                f"{workload.key} has no Ready replica during this update, because {cause.reason}; "
                f"to avoid that, {cause.fix}"
            )
            yield Downtime(workload.key, message, declared.manifest.at(*cause.path))


def _keeps_pods(workload: ProjectedWorkload) -> bool:
    """Return whether a workload is meant to have pods after the sync."""
    assert workload.declared
    if sync_annotations.is_hook(workload.declared.manifest.body):
        return False
    if workload.declared.description.starts_independent_workloads:
        return False
    return any(number for _, number in workload.sample_pods or workload.template_pods)


def _serves_now(workload: ProjectedWorkload, projected: ProjectedCluster, *, offline: bool) -> bool:
    """Return whether a workload has a Ready pod. Without a cluster, one that runs to completion has none."""
    if not offline:
        return any(pod.ready for pod in projected.scheduled_pods(workload.key))
    base = workload.base
    if not (base and base.declared and _keeps_pods(base)):
        return False
    policies = {
        dig(template.body, "spec", "restartPolicy") or "Always" for template in base.declared.templates
    }
    return base.declared.is_job or policies == {"Always"}


def _replaces(workload: ProjectedWorkload, deleted: ProjectedWorkload) -> bool:
    """Return whether a workload changes its kind, so that the old one is deleted first."""
    assert workload.declared
    assert workload.change
    if not {workload.key.group_kind, deleted.key.group_kind} <= set(RANK_TABLE_KINDS):
        return False
    old = deleted.base.declared if deleted.base else None
    if old is None:
        return workload.change.action == "recreate"
    conflicts = old.is_job or workload.declared.is_job or workload.declared.needs_unique_name
    bodies = (workload.declared.manifest.body, old.manifest.body)
    return conflicts and any(map(sync_annotations.may_be_recreated, bodies))


def _of_deployment(update: _Update) -> DowntimeCause | None:
    limits = update.workload.rolling_update
    if limits is None:
        reason = "its strategy is Recreate"
    else:
        setting = dig(update.spec, "strategy", "rollingUpdate", "maxUnavailable")
        if setting != "100%" and (update.replicas is None or limits.max_unavailable < update.replicas):
            return None
        reason = covers_all(limits.max_unavailable if setting is None else setting, update.replicas)
    fix = SECOND_WORKLOAD
    if not update.declared.has_rank_table:
        fix = f"set strategy to {{type: RollingUpdate, rollingUpdate: {safe_limits(update.replicas)}}}"
        pod = update.workload.sample_pods[0][0]
        if pod.uses_npus and (update.replicas or 1) == 1:
            fix += ", and keep chips free for one more pod"
        volumes = update.projected.limits.volumes
        for name in pod.claims:
            if (update.replicas or 1) == 1 and not (
                (volume := volumes.get((pod.namespace, name))) and volume.is_shared
            ):
                fix += f"; two pods then have to be able to mount PersistentVolumeClaim {name}"
                break
    return DowntimeCause(reason, fix, ("spec", "strategy"))


def _of_stateful_set(update: _Update) -> DowntimeCause | None:
    limits = dig(update.spec, "updateStrategy", "rollingUpdate")
    if number_at(limits, "partition") or update.replicas is None:
        return None
    if update.replicas == 1:
        reason = "a StatefulSet stops its only pod before it starts the new one"
        return DowntimeCause(reason, "set replicas to 2 or more", ("spec", "replicas"))
    setting = dig(limits, "maxUnavailable")
    if not allows_all(setting, update.replicas):
        return None
    reason = f"{covers_all(setting, update.replicas)}, if the cluster supports that field"
    return DowntimeCause(reason, "set maxUnavailable to 1", ("spec", "updateStrategy"))


def _of_daemon_set(update: _Update) -> DowntimeCause | None:
    # On a single node, every update is like this, and it harms that node no more than it would in a fleet.
    nodes = len(update.projected.scheduled_pods(update.workload.key))
    setting = dig(update.spec, "updateStrategy", "rollingUpdate", "maxUnavailable")
    if setting != "100%" and not (nodes > 1 and allows_all(setting, nodes)):
        return None
    return DowntimeCause(covers_all(setting, nodes), "set maxUnavailable to 1", ("spec", "updateStrategy"))


def _of_other_kind(update: _Update) -> DowntimeCause | None:
    if update.replicas is None:
        return None
    return update.declared.description.update_downtime(update.declared.manifest.body)


def _of_pod(update: _Update) -> DowntimeCause:
    return DowntimeCause("its container is restarted in place", "run the pod in a Deployment")


_CAUSES: dict[GroupKind, Callable[[_Update], DowntimeCause | None]] = {
    objects.DEPLOYMENT: _of_deployment,
    objects.STATEFUL_SET: _of_stateful_set,
    objects.DAEMON_SET: _of_daemon_set,
    objects.POD: _of_pod,
}
