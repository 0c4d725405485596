"""Sets the namespace of each rendered object, without contacting a cluster.

An unknown kind is assumed to be namespaced. If that assumption is wrong, the namespace is corrected later,
when a sync is planned and the cluster's API discovery is available.
"""

from collections.abc import Sequence

from reconciler.api.documents import Manifest
from reconciler.core.objects import CRD, defined_kind, dig

_CLUSTER_SCOPED = {
    "": "Namespace PersistentVolume",
    "admissionregistration.k8s.io": "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding "
    "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding "
    "ValidatingWebhookConfiguration",
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apiregistration.k8s.io": "APIService",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io": "IngressClass IPAddress ServiceCIDR",
    "node.k8s.io": "RuntimeClass",
    "rbac.authorization.k8s.io": "ClusterRole ClusterRoleBinding",
    "resource.k8s.io": "DeviceClass ResourceSlice",
    "scheduling.k8s.io": "PriorityClass",
    "scheduling.volcano.sh": "Queue",
    "storage.k8s.io": "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
}


def assign_namespaces(manifests: Sequence[Manifest], default: str) -> list[Manifest]:
    """Return the manifests with their namespaces set.

    A namespaced object that has no namespace gets `default`. A cluster-scoped object gets no namespace.
    """
    cluster_scoped = {(group, kind) for group, kinds in _CLUSTER_SCOPED.items() for kind in kinds.split()}
    cluster_scoped |= {
        defined_kind(manifest.body)
        for manifest in manifests
        if manifest.key[:2] == CRD and dig(manifest.body, "spec", "scope") == "Cluster"
    }
    result = []
    for manifest in manifests:
        if manifest.key[:2] in cluster_scoped:
            result.append(manifest.compute_cached(_with_namespace, None))
        elif manifest.key.namespace:
            result.append(manifest)
        else:
            result.append(manifest.compute_cached(_with_namespace, default))
    return result


def _with_namespace(manifest: Manifest, namespace: str | None) -> Manifest:
    return manifest.with_metadata(namespace=namespace)
