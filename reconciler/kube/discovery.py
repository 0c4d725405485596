"""Asks the server which kinds it serves. Plurals and scopes are never guessed."""

from reconciler.kube.client import Client
from reconciler.kube.resources import Resource, api_root
from reconciler.spec.objects import group_of


class Discovery:
    """Remembers every answer, so make a new one when CRDs may have changed."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._served: dict[str, dict[str, Resource]] = {}

    async def kinds(self, api_version: str) -> dict[str, Resource]:
        if api_version not in self._served:
            listing = await self._client.read(api_root(api_version)) or {}
            self._served[api_version] = {
                item["kind"]: Resource(api_version, item["kind"], item["name"], item["namespaced"])
                for item in listing.get("resources") or []
                if "/" not in item["name"]
            }
        return self._served[api_version]

    async def resource(self, api_version: str, kind: str) -> Resource | None:
        return (await self.kinds(api_version)).get(kind)

    async def any_version(self, api_version: str, kind: str) -> Resource | None:
        """The kind at this version or, if that was retired, at another of its group."""
        resource = await self.resource(api_version, kind)
        if resource or not group_of(api_version):
            return resource
        group = await self._client.read(f"/apis/{group_of(api_version)}") or {}
        for version in group.get("versions") or []:
            if resource := await self.resource(version["groupVersion"], kind):
                break
        return resource
