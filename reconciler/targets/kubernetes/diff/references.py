"""Finds the objects that a pod or a workload refers to, such as its ConfigMaps and its ServiceAccount."""

from collections.abc import Iterable, Iterator, Sequence

from reconciler.api.documents import Manifest
from reconciler.core.objects import (
    ACJOB,
    CONFIG_MAP,
    POD,
    QUEUE,
    SECRET,
    STATEFUL_SET,
    VCJOB,
    GroupKind,
    Json,
    Key,
    dig,
    is_terminating,
    texts_in,
)
from reconciler.workloads.registry import WORKLOAD_KINDS

_CLAIM = ("", "PersistentVolumeClaim")
_PRIORITY_CLASS = ("scheduling.k8s.io", "PriorityClass")
_RUNTIME_CLASS = ("node.k8s.io", "RuntimeClass")
_STORAGE_CLASS = ("storage.k8s.io", "StorageClass")
_TRUST_BUNDLE = ("certificates.k8s.io", "ClusterTrustBundle")
_CLUSTER_SCOPED = (_PRIORITY_CLASS, _RUNTIME_CLASS, _STORAGE_CLASS, _TRUST_BUNDLE, QUEUE)
_CONTAINER_LISTS = ("containers", "initContainers", "ephemeralContainers")

# For each kind, the fields that name an object of that kind. A list on the way stands for all its items.
_Fields = dict[GroupKind, tuple[str, ...]]
_POD_SPEC_FIELDS: _Fields = {
    CONFIG_MAP: (
        "volumes.configMap.name",
        "volumes.projected.sources.configMap.name",
        *(f"{containers}.envFrom.configMapRef.name" for containers in _CONTAINER_LISTS),
        *(f"{containers}.env.valueFrom.configMapKeyRef.name" for containers in _CONTAINER_LISTS),
    ),
    SECRET: (
        "imagePullSecrets.name",
        "volumes.secret.secretName",
        "volumes.projected.sources.secret.name",
        "volumes.csi.nodePublishSecretRef.name",
        "volumes.azureFile.secretName",
        *(
            f"volumes.{plugin}.secretRef.name"
            for plugin in ("cephfs", "cinder", "flexVolume", "iscsi", "rbd", "scaleIO", "storageos")
        ),
        *(f"{containers}.envFrom.secretRef.name" for containers in _CONTAINER_LISTS),
        *(f"{containers}.env.valueFrom.secretKeyRef.name" for containers in _CONTAINER_LISTS),
    ),
    _CLAIM: ("volumes.persistentVolumeClaim.claimName",),
    ("", "ServiceAccount"): ("serviceAccountName", "serviceAccount"),
    ("", "Endpoints"): ("volumes.glusterfs.endpoints",),
    ("resource.k8s.io", "ResourceClaim"): ("resourceClaims.resourceClaimName",),
    ("resource.k8s.io", "ResourceClaimTemplate"): ("resourceClaims.resourceClaimTemplateName",),
    _PRIORITY_CLASS: ("priorityClassName",),
    _RUNTIME_CLASS: ("runtimeClassName",),
    _STORAGE_CLASS: ("volumes.ephemeral.volumeClaimTemplate.spec.storageClassName",),
    _TRUST_BUNDLE: ("volumes.projected.sources.clusterTrustBundle.name",),
}
# The references that a workload's spec has outside its pod templates.
_WORKLOAD_SPEC_FIELDS: dict[GroupKind, _Fields] = {
    STATEFUL_SET: {_STORAGE_CLASS: ("volumeClaimTemplates.spec.storageClassName",)},
    VCJOB: {_PRIORITY_CLASS: ("priorityClassName",), QUEUE: ("queue",), _CLAIM: ("volumes.volumeClaimName",)},
    ACJOB: {
        _PRIORITY_CLASS: ("runPolicy.schedulingPolicy.priorityClass",),
        QUEUE: ("runPolicy.schedulingPolicy.queue",),
    },
}
REFERENCED_KINDS = frozenset(_POD_SPEC_FIELDS).union(*_WORKLOAD_SPEC_FIELDS.values())


def references_of(body: Json) -> set[Key]:
    """Return the objects that a pod or a workload names. For an object of any other kind, return none."""
    key = Key.of(body)
    kind = WORKLOAD_KINDS.get(key.group_kind)
    if kind is None:
        return set()
    specs = [(body.get("spec"), _WORKLOAD_SPEC_FIELDS.get(key.group_kind, {}))]
    specs += [(dig(pod_set.template_in(body), "spec"), _POD_SPEC_FIELDS) for pod_set in kind.pod_sets(body)]
    return {
        Key(*group_kind, "" if group_kind in _CLUSTER_SCOPED else key.namespace, name)
        for spec, fields in specs
        for group_kind, paths in fields.items()
        for path in paths
        for name in _names_at(spec, path)
    }


def possible_references(body: Json, keys: Iterable[Key]) -> set[Key]:
    """Return those of `keys` that an object of any kind may name.

    If the fields of the kind are not all known, every string in the object's spec may be a name.
    """
    own = Key.of(body)
    kind = WORKLOAD_KINDS.get(own.group_kind)
    if kind and (not kind.is_custom_resource or own.group_kind in _WORKLOAD_SPEC_FIELDS):
        service = Key("", "Service", own.namespace, str(dig(body, "spec", "serviceName")))
        return (references_of(body) | {service}).intersection(keys)
    texts = set(texts_in(body.get("spec")))
    return {key for key in keys if key.name in texts and key.namespace in ("", own.namespace)}


def is_active(body: Json) -> bool:
    """Return whether this is a pod that has not ended, or a workload that will still create pods."""
    group_kind = Key.of(body).group_kind
    if group_kind == POD:  # a terminating pod can still be running
        return dig(body, "status", "phase") not in ("Succeeded", "Failed")
    kind = WORKLOAD_KINDS.get(group_kind)
    if kind is None or is_terminating(body):
        return False
    will_resume = kind.is_suspended(body) and not kind.has_finished(body)
    return will_resume or kind.wanted_pods(body) > 0


def needs_of(body: Json) -> set[Key]:
    """Return the objects that a pod or a workload names, if it is active."""
    return references_of(body) if is_active(body) else set()


def declared_users(keys: Iterable[Key], manifests: Iterable[Manifest]) -> dict[Key, Key]:
    """Return a declared workload for each of `keys` that one of `manifests` needs."""
    # Rendering has no cluster to ask, so it may have given a namespace to a cluster-scoped object.
    wanted = {
        key._replace(namespace="") if key.group_kind in _CLUSTER_SCOPED else key: key
        for key in keys
        if key.group_kind in REFERENCED_KINDS
    }
    if not wanted:
        return {}
    return {
        wanted[key]: manifest.key
        for manifest in manifests
        for key in needs_of(manifest.body)
        if key in wanted
    }


def in_use_reason(users: Sequence[Key]) -> str:
    """Return the reason that is shown for an object that is kept for `users`."""
    others = f", as {'does 1 other object' if len(users) == 2 else f'do {len(users) - 1} other objects'}"
    others = others if users[1:] else ""
    return f"{users[0]} still refers to this object{others}; it is pruned once nothing uses it"


def _names_at(value: object, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _names_at(item, path)
    elif path and isinstance(value, dict):
        field, _, rest = path.partition(".")
        yield from _names_at(value.get(field), rest)
    elif not path and isinstance(value, str) and value:
        yield value
