"""Decides which of the objects to prune a custom resource may need for its finalizers.

Nothing in a cluster says which program removes a finalizer. So every object that could be a part of the
operator counts.
"""

from collections.abc import Collection, Sequence

from reconciler.core.objects import (
    CONFIG_MAP,
    CRD,
    DAEMON_SET,
    DEPLOYMENT,
    NAMESPACE,
    POD,
    REPLICA_SET,
    SECRET,
    STATEFUL_SET,
)
from reconciler.targets.kubernetes.diff.finalizers import needs_controller, waiting_for
from reconciler.targets.kubernetes.removal import Removal

_PROGRAMS = (DEPLOYMENT, STATEFUL_SET, DAEMON_SET, REPLICA_SET, POD)
_ACCESS = (
    CRD,
    NAMESPACE,
    ("", "ServiceAccount"),
    ("", "Service"),
    ("apiregistration.k8s.io", "APIService"),
    ("networking.k8s.io", "NetworkPolicy"),
    *(
        ("rbac.authorization.k8s.io", kind)
        for kind in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
    ),
)
_DATA = (CONFIG_MAP, SECRET, ("", "PersistentVolumeClaim"))


def parts_to_keep(
    removals: Sequence[Removal], not_yet_deleted: Collection[Removal] = ()
) -> dict[Removal, str]:
    """Return the removals that must wait for a custom resource, each with the reason.

    The custom resources that count are the terminating ones, and those in `not_yet_deleted`.
    """
    resources = [removal for removal in removals if removal.is_custom_resource and removal.awaits_controller]
    resources += [
        removal
        for removal in not_yet_deleted
        if removal.is_custom_resource and needs_controller(removal.finalizers)
    ]
    if not resources:
        return {}
    operator_namespaces = {
        removal.key.namespace for removal in removals if removal.change and _may_be_operator(removal)
    }
    named_by = {text: resource for resource in resources for text in resource.spec_texts}
    reasons = {}
    for removal in removals:
        key = removal.key
        if key.group_kind in _DATA and key.name in named_by:
            resource = named_by[key.name]
        elif (
            _may_be_operator(removal)
            or key.group_kind in _ACCESS
            or (key.group_kind in _DATA and key.namespace in operator_namespaces)
        ):
            resource = resources[0]
        else:
            continue
        reasons[removal] = (
            f"{resource.key} is still {waiting_for(resource.finalizers)}, and its operator may need this "
            f"object; this object is pruned after {resource.key} is deleted"
        )
    return reasons


def _may_be_operator(removal: Removal) -> bool:
    return removal.key.group_kind in _PROGRAMS and not removal.uses_chips
