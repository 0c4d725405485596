"""Reads a cluster's objects, so that the `import` command can write the objects to a repository.

Secrets are never read.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from reconciler.core import well_known
from reconciler.core.concurrency import for_each
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, warning
from reconciler.core.objects import Json, group_of
from reconciler.core.resources import CRDS, NAMESPACES, NODES, Resource
from reconciler.core.wording import join_with_and, suggestion
from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import ApiError

# By API group, the kinds that are never imported: Secrets, and the records that controllers write.
_EXCLUDED_KINDS = {
    "": ("Secret", "Node", "Event"),
    "apps": ("ControllerRevision",),
    "certificates.k8s.io": ("CertificateSigningRequest",),
    "coordination.k8s.io": ("Lease",),
    "events.k8s.io": ("Event",),
    "networking.k8s.io": ("IPAddress",),
    "storage.k8s.io": ("CSINode", "CSIStorageCapacity", "VolumeAttachment"),
}


@dataclass
class ClusterContents:
    """The objects that were read from a cluster for `import`."""

    objects: list[Json] = field(default_factory=list)
    nodes: list[Json] = field(default_factory=list)
    crds: list[Json] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


async def read_cluster_contents(client: Client, namespaces: Sequence[str]) -> ClusterContents:
    """Read the cluster's objects. With `namespaces`, read only those namespaces and the objects in them."""
    resources, unreadable = await Discovery(client).declarable_resources()

    async def list_objects(resource: Resource, namespace: str = "") -> list[Json]:
        try:
            return [body async for page, _ in client.pages(resource, namespace) for body in page]
        except ApiError as api_error:
            if api_error.status == 401:
                raise
            unreadable.append(resource.plural)
            return []

    contents = ClusterContents(nodes=await list_objects(NODES), crds=await list_objects(CRDS))
    live_namespaces = {body["metadata"]["name"]: body for body in await list_objects(NAMESPACES)}
    if missing := next(
        (name for name in namespaces if live_namespaces and name not in live_namespaces), None
    ):
        raise Failure(
            "usage", f"the cluster has no namespace {missing}; {suggestion(missing, live_namespaces)}"
        )
    contents.objects += [
        body for name, body in live_namespaces.items() if name in namespaces or not namespaces
    ]
    if not namespaces:
        contents.objects += contents.crds
    requests = [
        (resource, namespace)
        for resource in resources
        if resource.kind not in _EXCLUDED_KINDS.get(group_of(resource.api_version), ())
        and resource not in (CRDS, NAMESPACES)
        for namespace in (dict.fromkeys(namespaces) or [""])
        if resource.namespaced or not namespaces
    ]
    for bodies in await for_each(requests, lambda request: list_objects(*request)):
        contents.objects += bodies
    contents.objects = [body for body in contents.objects if not _is_our_state(body)]
    if unreadable:
        plurals = join_with_and(sorted(set(unreadable)))
        message = (
            f"could not list {plurals}, so those objects are not imported; "
            "ask for the RBAC permission `list` on those resources, and import again"
        )
        contents.findings.append(warning("not-imported", message))
    return contents


def _is_our_state(body: Json) -> bool:
    namespace = body["metadata"]["name"] if body["kind"] == "Namespace" else body["metadata"].get("namespace")
    return bool(namespace == well_known.STATE_NAMESPACE)
