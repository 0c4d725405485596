"""Reads which live pods and workloads still use the objects that a sync would prune."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from reconciler.core.concurrency import for_each
from reconciler.core.objects import NAMESPACE, POD, Json, Key, dig, is_terminating, items_of
from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import ApiError
from reconciler.targets.kubernetes.diff import references
from reconciler.targets.kubernetes.removal import Removal
from reconciler.workloads.kind import WorkloadKind
from reconciler.workloads.object_health import health_of
from reconciler.workloads.registry import WORKLOAD_KINDS


class ObjectUser(NamedTuple):
    """A pod that has not ended, or a workload that will still create pods, that names a certain object."""

    key: Key
    lineage: frozenset[str]  # its UID, and the UIDs of its direct and indirect owners
    is_leaving: bool  # it is terminating, or its owner is rolling out a template without the object


class Owners(NamedTuple):
    """Some objects whose deletion also deletes pods and workloads."""

    uids: frozenset[str]
    namespaces: frozenset[str]

    @classmethod
    def of(cls, removals: Iterable[Removal]) -> Self:
        keys = {removal.uid: removal.key for removal in removals}
        return cls(
            frozenset(keys), frozenset(key.name for key in keys.values() if key.group_kind == NAMESPACE)
        )

    def includes(self, user: ObjectUser) -> bool:
        """Return whether `user` is one of the objects, or is deleted together with one."""
        return user.key.namespace in self.namespaces or not self.uids.isdisjoint(user.lineage)


@dataclass
class ObjectUsage:
    """The users of some objects, as they were read at one moment."""

    users: dict[Key, list[ObjectUser]] = field(default_factory=dict)
    errors: dict[Key, ApiError] = field(default_factory=dict)  # for the objects whose users are unknown

    def users_of(self, key: Key) -> list[ObjectUser]:
        """Return the users of an object, with the pods first."""
        return sorted(self.users.get(key, ()), key=lambda user: user.key)

    def reason_to_keep(self, key: Key, remaining_users: Sequence[Key]) -> str:
        """Return why the object must be kept, or an empty string."""
        if remaining_users:
            return references.in_use_reason(remaining_users)
        if key in self.errors:
            return f"cannot check whether a pod still uses this object: {self.errors[key]}"
        return ""


class UserReader:
    """Lists pods and workloads to find the users of objects.

    It remembers the owners that it has seen, so a pod is still traced to its Deployment after the ReplicaSet
    between them has been deleted.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._discovery = Discovery(client)
        self._owners: dict[str, list[str]] = {}

    async def read(self, keys: Iterable[Key]) -> ObjectUsage:
        """Return the pods and workloads that use `keys`. Kinds that a pod cannot refer to are not read."""
        by_namespace: dict[str, set[Key]] = {}
        for key in keys:
            if key.group_kind in references.REFERENCED_KINDS:
                by_namespace.setdefault(key.namespace, set()).add(key)
        usage = ObjectUsage()
        await for_each(by_namespace, lambda name: self._read_namespace(name, by_namespace[name], usage))
        return usage

    async def _read_namespace(self, namespace: str, keys: Collection[Key], usage: ObjectUsage) -> None:
        """Add the users of `keys` to `usage`. The namespace "" stands for the whole cluster."""
        found: list[tuple[Key, Json]] = []
        rollouts: dict[str, set[Key]] = {}  # what the new template of each progressing workload names
        # Pods come last, so that a pod is seen even if its workload was scaled down between the requests.
        for kind in sorted(WORKLOAD_KINDS.values(), key=lambda kind: kind.group_kind == POD):
            try:
                async for body in self._list(kind, namespace):
                    metadata = body["metadata"]
                    named = references.references_of(body).intersection(keys)
                    if references.is_active(body):
                        found += [(key, body) for key in named]
                    if kind.group_kind != POD and health_of(body).state == "progressing":
                        rollouts[metadata["uid"]] = named
                    if named or kind.group_kind != POD:
                        owners = items_of(dig(metadata, "ownerReferences"))
                        self._owners[metadata["uid"]] = [owner["uid"] for _, owner in owners]
            except ApiError as api_error:
                # An installation may lack the permission for a kind of workload. Its pods still show.
                if kind.group_kind == POD or api_error.status not in (403, 404):
                    usage.errors |= dict.fromkeys(keys, api_error)
        for key, body in found:
            lineage = _lineage(body["metadata"]["uid"], self._owners)
            is_replaced = any(uid in rollouts and key not in rollouts[uid] for uid in lineage)
            user = ObjectUser(Key.of(body), lineage, is_replaced or is_terminating(body))
            usage.users.setdefault(key, []).append(user)

    async def _list(self, kind: WorkloadKind, namespace: str) -> AsyncIterator[Json]:
        if resource := await self._discovery.if_installed(kind.resource):
            async for page, _ in self._client.pages(resource, namespace):
                for body in page:
                    yield body


def _lineage(uid: str, owners: Mapping[str, Sequence[str]]) -> frozenset[str]:
    lineage: set[str] = set()
    unvisited = [uid]
    while unvisited:
        current = unvisited.pop()
        if current not in lineage:  # owner references can form a cycle
            lineage.add(current)
            unvisited += owners.get(current, ())
    return frozenset(lineage)
