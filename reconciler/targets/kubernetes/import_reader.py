"""Reads everything in a cluster that a repository could declare. It never asks for a Secret."""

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

# Records that programs keep.
_NEVER = {
    "": ("Secret", "Node", "Event"),
    "apps": ("ControllerRevision",),
    "certificates.k8s.io": ("CertificateSigningRequest",),
    "coordination.k8s.io": ("Lease",),
    "events.k8s.io": ("Event",),
    "networking.k8s.io": ("IPAddress",),
    "storage.k8s.io": ("CSINode", "CSIStorageCapacity", "VolumeAttachment"),
}


@dataclass
class Survey:
    objects: list[Json] = field(default_factory=list)
    nodes: list[Json] = field(default_factory=list)
    crds: list[Json] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


async def survey(client: Client, namespaces: Sequence[str]) -> Survey:
    """With `namespaces`, only those and what is in them."""
    resources, unread = await Discovery(client).declarable_resources()

    async def listed(resource: Resource, namespace: str = "") -> list[Json]:
        try:
            return [body async for page, _ in client.pages(resource, namespace) for body in page]
        except ApiError as refusal:
            if refusal.status == 401:
                raise
            unread.append(resource.plural)
            return []

    found = Survey(nodes=await listed(NODES), crds=await listed(CRDS))
    spaces = {body["metadata"]["name"]: body for body in await listed(NAMESPACES)}
    if missing := next((name for name in namespaces if spaces and name not in spaces), None):
        raise Failure("usage", f"the cluster has no namespace {missing}; {suggestion(missing, spaces)}")
    found.objects += [body for name, body in spaces.items() if name in namespaces or not namespaces]
    found.objects += [] if namespaces else found.crds
    lists = [
        (resource, namespace)
        for resource in resources
        if resource.kind not in _NEVER.get(group_of(resource.api_version), ())
        and resource not in (CRDS, NAMESPACES)
        for namespace in (dict.fromkeys(namespaces) or [""])
        if resource.namespaced or not namespaces
    ]
    for bodies in await for_each(lists, lambda each: listed(*each)):
        found.objects += bodies
    found.objects = [body for body in found.objects if not _is_our_state(body)]
    if unread:
        message = f"could not list {join_with_and(sorted(set(unread)))}; to import them, get the right to"
        found.findings.append(warning("not-imported", message))
    return found


def _is_our_state(body: Json) -> bool:
    own = body["metadata"]["name"] if body["kind"] == "Namespace" else body["metadata"].get("namespace")
    return bool(own == well_known.STATE_NAMESPACE)
