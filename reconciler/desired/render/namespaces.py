"""Gives each object its namespace, with no cluster to ask. A plan corrects this from discovery."""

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


def placed(manifests: Sequence[Manifest], default: str) -> list[Manifest]:
    cluster_scoped = {(group, kind) for group, kinds in _CLUSTER_SCOPED.items() for kind in kinds.split()}
    cluster_scoped |= {
        defined_kind(manifest.body)
        for manifest in manifests
        if manifest.key[:2] == CRD and dig(manifest.body, "spec", "scope") == "Cluster"
    }
    return [
        manifest.derived(_moved, None)
        if manifest.key[:2] in cluster_scoped
        else manifest
        if manifest.key.namespace
        else manifest.derived(_moved, default)
        for manifest in manifests
    ]


def _moved(manifest: Manifest, namespace: str | None) -> Manifest:
    return manifest.with_metadata(namespace=namespace)
