"""Finds out which kinds the API server serves, with the plural name and the scope of each kind."""

import asyncio
import math
import time

from reconciler.core.objects import Json, group_of
from reconciler.core.resources import CORE_RESOURCES, Resource, api_root
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError


class Discovery:
    """Looks up API resources on the API server, and caches the results.

    The cache never expires, so create a new `Discovery` if CRDs could have changed.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        # The core kinds never change, and knowing them saves a request in every pass.
        self._served: dict[str, dict[str, Resource]] = {
            "v1": {resource.kind: resource for resource in CORE_RESOURCES}
        }
        self._versions: dict[str, list[str]] | None = None  # by API group

    async def kinds(self, api_version: str) -> dict[str, Resource]:
        """Return the API resources that `api_version` serves, as a dict that is keyed by kind."""
        if api_version not in self._served:
            items = await self._list_resources(api_version)
            self._served[api_version] = {item["kind"]: _resource(api_version, item) for item in items}
        return self._served[api_version]

    async def resource(self, api_version: str, kind: str) -> Resource | None:
        """Return the API resource for `kind` at exactly `api_version`, or None if the server has none."""
        return (await self.kinds(api_version)).get(kind)

    async def declarable_resources(self) -> tuple[list[Resource], list[str]]:
        """Return every kind that can be listed and applied, and the API versions whose discovery failed.

        No kind is returned twice. If a kind has several versions, the preferred version of its API group is
        chosen where possible.
        """
        groups = (await self._client.read("/apis") or {}).get("groups") or []
        found: dict[tuple[str, str], Resource] = {}
        failed = []
        versions = (
            version for group in groups for version in (group["preferredVersion"], *group["versions"])
        )
        for api_version in dict.fromkeys(["v1", *(version["groupVersion"] for version in versions)]):
            try:
                for item in await self._list_resources(api_version):
                    if {"list", "create", "patch"} <= set(item.get("verbs") or ()):
                        found.setdefault((group_of(api_version), item["kind"]), _resource(api_version, item))
            except ApiError:
                failed.append(api_version)
        return list(found.values()), failed

    async def any_version(self, api_version: str, kind: str) -> Resource | None:
        """Return the API resource for `kind`, preferably at `api_version`.

        If the kind is not served at `api_version`, use another version of the same API group.
        """
        resource = await self.resource(api_version, kind)
        if resource or not group_of(api_version):
            return resource
        group = await self._client.read(f"/apis/{group_of(api_version)}") or {}
        for version in group.get("versions") or []:
            if resource := await self.resource(version["groupVersion"], kind):
                break
        return resource

    async def if_installed(self, resource: Resource) -> Resource | None:
        """Return a kind that many clusters lack, preferably at the version of `resource`.

        All the kinds whose API groups are absent cost one request together.
        """
        group = group_of(resource.api_version)
        if not group:
            return await self.resource(resource.api_version, resource.kind)
        if self._versions is None:
            self._versions = {
                entry["name"]: [version["groupVersion"] for version in entry["versions"]]
                for entry in (await self._client.read("/apis") or {}).get("groups") or []
            }
        versions = self._versions.get(group, [])
        for api_version in sorted(versions, key=lambda version: version != resource.api_version):
            if served := await self.resource(api_version, resource.kind):
                return served
        return None

    async def _list_resources(self, api_version: str) -> list[Json]:
        listing = await self._client.read(api_root(api_version)) or {}
        return [item for item in listing.get("resources") or [] if "/" not in item["name"]]


class ApiGroups:
    """Finds kinds in the API groups that the server has now. Concurrent callers share their requests."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = asyncio.Lock()
        self._discovery = Discovery(client)
        self._answered_at = -math.inf

    async def find(self, resource: Resource) -> Resource | None:
        asked_at = time.monotonic()
        async with self._lock:
            if self._answered_at < asked_at:
                self._discovery = Discovery(self._client)
            served = await self._discovery.if_installed(resource)
            if self._answered_at < asked_at:
                self._answered_at = time.monotonic()
            return served


def _resource(api_version: str, item: Json) -> Resource:
    return Resource(api_version, item["kind"], item["name"], item["namespaced"])
