"""The RoleBasedGroup, whose roles have instances of one pod or of several."""

from collections.abc import Collection, Iterator
from typing import Any

from reconciler.core.objects import FieldPath, Json, dig, items_of
from reconciler.core.pod_patches import strategic_merge
from reconciler.core.resources import Resource
from reconciler.workloads.health import Health, number_at, workload_health
from reconciler.workloads.kind import EvictionRule, PodSet, WorkloadKind
from reconciler.workloads.kinds.leader_worker_set import GROUP_LABELS, LEADER

_PREFIX, _OLD_PREFIX = "rbg.workloads.x-k8s.io/", "rolebasedgroup.workloads.x-k8s.io/"
# The labels with the names of a pod's group, role and instance. Controllers before v1alpha2 set the second.
_LABELS = (
    (f"{_PREFIX}group-name", f"{_PREFIX}role-name", f"{_PREFIX}role-instance-name"),
    (f"{_OLD_PREFIX}name", f"{_OLD_PREFIX}role", "instance.workloads.x-k8s.io/instance-name"),
)
_ROLES = ("spec", "roles")
_PATTERNS = ("standalonePattern", "leaderWorkerPattern", "customComponentsPattern")


class RoleBasedGroupKind(WorkloadKind):
    """Describes a RoleBasedGroup: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource("workloads.x-k8s.io/v1alpha2", "RoleBasedGroup", "rolebasedgroups")
    aliases = ("rbg",)
    name_labels = tuple(group for group, _, _ in _LABELS)
    size_fields = ("replicas", "size", "roles", "components", *_PATTERNS)
    label_prefixes = (_PREFIX, _OLD_PREFIX)
    group_size_variables = ("RBG_LWP_GROUP_SIZE", "LWS_GROUP_SIZE")

    def pod_sets(self, body: Json) -> Iterator[PodSet]:
        for index, role in items_of(dig(body, *_ROLES)):
            name, replicas_path = str(role.get("name")), (*_ROLES, index, "replicas")
            for part, path, pods, template in _parts(body, role):
                yield PodSet.at(body, (*_ROLES, index, *path), replicas_path)._replace(
                    role=f"{name}/{part}" if part else name,
                    pods_per_replica=pods,
                    group=name,
                    labels={f"{_PREFIX}role-name": name},
                    template=template,
                )

    def autoscaled_fields(self, body: Json) -> Iterator[FieldPath]:
        for index, role in items_of(dig(body, *_ROLES)):
            if dig(role, "scalingAdapter", "enable") is True:
                yield (*_ROLES, index, "replicas")

    def health(self, live: Json) -> Health:
        for _, role in items_of(dig(live, "status", "roleStatuses")):
            updated, wanted = role.get("updatedReplicas"), number_at(role, "replicas")
            if type(updated) is int and updated < wanted and not _holds_update(live, role.get("name")):
                return Health(
                    "progressing", f"{updated} of {wanted} replicas of {role.get('name')} are up to date"
                )
        return workload_health(live, "Ready")

    def eviction_rules(self, live: Json) -> Iterator[EvictionRule]:
        for _, role in items_of(dig(live, *_ROLES)):
            if sum(pods for _, _, pods, _ in _parts(live, role)) < 2:
                continue
            for _, role_label, instance in _LABELS:
                in_role = {role_label: str(role.get("name"))}
                # An instance restarts after a failure, but not after a deletion. A LeaderWorkerSet does.
                yield EvictionRule(
                    (instance,), owner_labels=(instance,), selector={**in_role, instance: None}
                )
                yield EvictionRule(
                    GROUP_LABELS, _restarts(role), LEADER, owner_labels=GROUP_LABELS, selector=in_role
                )
        for group, role_label, instance in _LABELS:
            yield EvictionRule(owner_labels=(instance,), selector={instance: None})
            yield EvictionRule(owner_labels=(group, role_label), selector={role_label: None})

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return any(
            "template" in str(step).lower() for path in edited for step in path[1:5] if path[0] == "spec"
        )


def _parts(body: Json, role: Json) -> Iterator[tuple[str, FieldPath, int, Any]]:
    """Yield the name, the path, the number of pods and the template of each part of a role's instance.

    In v1alpha1 a role has these fields itself, some of them under other names.
    """
    path = next(((name,) for name in _PATTERNS if isinstance(role.get(name), dict)), ())
    pattern = dig(role, *path)
    for index, component in items_of(pattern.get("components")):
        size = number_at(component, "size", default=1)
        yield (
            str(component.get("name")),
            (*path, "components", index, "template"),
            size,
            component.get("template"),
        )
    if pattern.get("components"):
        return
    template = pattern.get("template")
    for _, shared in items_of(dig(body, "spec", "roleTemplates")):
        if shared.get("name") == dig(pattern, "templateRef", "name"):
            patch = dig(pattern, "templateRef", "patch") or pattern.get("templatePatch")
            template = strategic_merge(shared.get("template"), patch)
    group = role.get("leaderWorkerPattern") or role.get("leaderWorkerSet")
    if not isinstance(group, dict):
        yield "", (*path, "template"), 1, template
        return
    for part, pods in (("leader", 1), ("worker", number_at(group, "size", default=1) - 1)):
        patch = group.get(f"{part}TemplatePatch") or group.get(f"patch{part.title()}Template")
        if pods > 0:
            yield part, (*path, "template"), pods, strategic_merge(template, patch)


def _restarts(role: Json) -> bool:
    """Return whether the role's LeaderWorkerSet restarts a group that has lost a pod."""
    pattern = role.get("leaderWorkerPattern")
    if pattern is None:
        return role.get("restartPolicy") == "RecreateRoleInstanceOnPodRestart"
    policy: object = dig(pattern, "restartPolicyConfig", "type") or dig(pattern, "restartPolicy")
    return policy != "None"


def _holds_update(live: Json, name: object) -> bool:
    """Return whether the role's strategy leaves some replicas at the old version."""
    roles = (role for _, role in items_of(dig(live, *_ROLES)) if role.get("name") == name)
    settings = dig(next(roles, None), "rolloutStrategy", "rollingUpdate")
    return bool(dig(settings, "paused") or dig(settings, "partition"))
