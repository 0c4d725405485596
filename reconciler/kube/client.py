"""Requests to the API server, with plain dicts in and out."""

import asyncio
import random
import re
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import orjson
from yarl import URL

from reconciler.core.objects import Json, pointer
from reconciler.core.resources import PODS, Resource
from reconciler.kube.credentials import Credentials
from reconciler.kube.errors import ApiError, Unreachable
from reconciler.kube.transport import aiohttp

_PAGE = 500
_ATTEMPTS = 10
# A stream that a proxy has dropped just looks quiet, and hides every fault until its deadline.
_WATCH_SECONDS = (30, 45)
_WATCH_SLACK = 10
_TIMEOUT = aiohttp.ClientTimeout(total=70, sock_connect=10)
# The server reads an apply as YAML, which refuses or rewrites these characters unless they are escaped.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class Applied(NamedTuple):
    body: Json
    created: bool


@dataclass(frozen=True)
class Client:
    _session: aiohttp.ClientSession
    _credentials: Credentials
    _fence: Callable[[], None] = lambda: None

    @classmethod
    @asynccontextmanager
    async def connect(cls, kubeconfig: str | None, context: str | None = None) -> AsyncIterator[Self]:
        async with cls._open(await Credentials.load(kubeconfig, context)) as client:
            yield client

    def another(self) -> AbstractAsyncContextManager[Self]:
        """With connections of its own, for another event loop."""
        return self._open(self._credentials)

    @classmethod
    @asynccontextmanager
    async def _open(cls, credentials: Credentials) -> AsyncIterator[Self]:
        # No shared limit: a Lease renewal or an eviction must not queue behind a large sync.
        connector = aiohttp.TCPConnector(ssl=credentials.tls, limit=0)
        headers = {"User-Agent": "npu-reconciler", "Accept": "application/json"}
        async with aiohttp.ClientSession(
            connector=connector, headers=headers, proxy=credentials.proxy
        ) as session:
            yield cls(session, credentials)

    def fenced(self, fence: Callable[[], None]) -> Self:
        """A client that calls `fence`, which may raise, just before each write."""
        return replace(self, _fence=fence)

    async def read(self, path: str) -> Json | None:
        """None means 404 and nothing else: a denial or a timeout is never taken for absence."""
        try:
            return (await self._request("GET", path)).body
        except ApiError as refusal:
            if refusal.status == 404:
                return None
            raise

    async def get(self, resource: Resource, namespace: str, name: str) -> Json | None:
        return await self.read(resource.path(namespace, name))

    async def pages(
        self, resource: Resource, namespace: str = "", selector: str = ""
    ) -> AsyncIterator[tuple[list[Json], str]]:
        """Each page's objects, with the version to watch from."""
        query = {"limit": str(_PAGE), "labelSelector": selector}
        kind = {"apiVersion": resource.api_version, "kind": resource.kind}
        while True:
            page = (await self._request("GET", resource.path(namespace), query)).body
            yield [item | kind for item in page["items"] or []], page["metadata"]["resourceVersion"]
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    async def apply(self, resource: Resource, body: Json, manager: str, *, dry_run: bool = False) -> Applied:
        query = {"fieldManager": manager, "force": "true", "dryRun": "All" if dry_run else ""}
        return await self._request(
            "PATCH", _path_of(resource, body), query, body, "application/apply-patch+yaml"
        )

    async def create(
        self, resource: Resource, body: Json, *, manager: str = "", dry_run: bool = False
    ) -> Json:
        path, query = (
            resource.path(body["metadata"].get("namespace", "")),
            {"fieldManager": manager, "dryRun": "All" if dry_run else ""},
        )
        return (await self._request("POST", path, query, body)).body

    async def update(self, resource: Resource, body: Json) -> Json:
        return (await self._request("PUT", _path_of(resource, body), {}, body)).body

    async def merge(
        self, resource: Resource, patch: Json, *, subresource: str = "", manager: str = ""
    ) -> Json:
        """A merge patch. A `uid` or `resourceVersion` in its metadata makes it conditional."""
        path, query = _path_of(resource, patch, subresource), {"fieldManager": manager}
        return (await self._request("PATCH", path, query, patch, "application/merge-patch+json")).body

    async def set_managers(self, resource: Resource, live: Json, entries: list[Json]) -> Json:
        """Rewrites `managedFields`, unless the object has changed since it was read."""
        values = {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": entries}
        return await self._patch(
            resource,
            live,
            [{"op": "replace", "path": f"/metadata/{key}", "value": value} for key, value in values.items()],
        )

    async def preview(self, resource: Resource, live: Json, wanted: Json) -> Json:
        """What the server would make of this content, defaults and all. It is a dry run."""
        content = wanted.keys() - {"apiVersion", "kind", "metadata", "status"}
        gone = live.keys() - wanted.keys() - {"status"}
        steps = [{"op": "add", "path": pointer((key,)), "value": wanted[key]} for key in content]
        return await self._patch(
            resource, live, steps + [{"op": "remove", "path": pointer((key,))} for key in gone], dry_run=True
        )

    async def _patch(
        self, resource: Resource, live: Json, steps: list[Json], *, dry_run: bool = False
    ) -> Json:
        query = {"dryRun": "All" if dry_run else ""}
        return (
            await self._request(
                "PATCH", _path_of(resource, live), query, steps, "application/json-patch+json"
            )
        ).body

    async def delete(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        uid: str,
        *,
        at_once: bool = False,
        last: bool = False,
    ) -> None:
        """With `last`, the object stays until what it owns has gone."""
        # Without a propagation policy a Job's pods are orphaned, and keep their chips.
        options: Json = {
            "preconditions": {"uid": uid},
            "propagationPolicy": "Foreground" if last else "Background",
        }
        if at_once:
            options["gracePeriodSeconds"] = 0
        await self._remove("DELETE", resource.path(namespace, name), options)

    async def evict(self, namespace: str, name: str, uid: str) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        await self._remove("POST", PODS.path(namespace, name, "eviction"), eviction)

    async def bind(self, metadata: Json, node: str) -> None:
        """Places a pod, as a scheduler does. The annotations in `metadata` go onto the pod."""
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": node}}
        await self._request("POST", _path_of(PODS, binding, "binding"), {}, binding)

    async def watch(
        self, resource: Resource, namespace: str, selector: str, version: str, opened: Callable[[], None]
    ) -> AsyncIterator[Json]:
        seconds = random.randint(*_WATCH_SECONDS)
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "labelSelector": selector,
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
        }
        deadline = aiohttp.ClientTimeout(total=seconds + _WATCH_SLACK, sock_connect=10)
        path = resource.path(namespace)
        async with self._send("GET", path, query, deadline) as response:
            if response.status != 200:
                raise await self._refused(path, response, await response.read())
            opened()
            rest = b""
            async for chunk in response.content.iter_any():  # an event can outgrow the line reader's limit
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    event = self._decode(line)
                    if event["type"] == "ERROR":
                        raise _refusal(path, event["object"].get("code", 500), orjson.dumps(event["object"]))
                    yield event

    async def _remove(self, method: str, path: str, body: Json) -> None:
        try:
            await self._request(method, path, {}, body)
        except ApiError as refusal:
            # Either way, the object with that UID is gone.
            if refusal.status != 404 and not (refusal.status == 409 and refusal.other_uid):
                raise

    async def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Json | list[Json] | None = None,
        content_type: str = "application/json",
    ) -> Applied:
        data = None if body is None else _encode(body)
        attempt = 0
        while True:
            attempt += 1
            sent = await self._credentials.headers()
            async with self._send(method, path, query or {}, _TIMEOUT, data, content_type) as response:
                content = await response.read()
            if response.status < 300:
                return Applied(self._decode(content), created=response.status == 201)
            refusal = await self._refused(path, response, content)
            rotated = response.status == 401 and await self._credentials.headers() != sent
            if attempt == _ATTEMPTS or not (rotated or refusal.retry_after is not None):
                raise refusal
            await asyncio.sleep(refusal.retry_after or 0)

    async def _refused(self, path: str, response: aiohttp.ClientResponse, content: bytes) -> ApiError:
        refusal = _refusal(path, response.status, content)
        pause = response.headers.get("Retry-After", "1" if response.status == 429 else "")
        # A disruption budget's 429 is an answer, not throttling.
        if re.fullmatch("[0-9]{1,9}", pause) and "DisruptionBudget" not in refusal.causes:
            refusal.retry_after = min(int(pause), 10)
        if response.status == 401:
            await self._credentials.refresh()
        return refusal

    @asynccontextmanager
    async def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        deadline: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = [*await self._credentials.headers(), ("Content-Type", content_type)]
        url = URL(self._credentials.server + path, encoded=True).with_query(
            {k: v for k, v in query.items() if v}
        )
        if method != "GET":
            self._fence()
        try:
            async with self._session.request(
                method,
                url,
                data=data,
                headers=headers,
                timeout=deadline,
                allow_redirects=False,
                server_hostname=self._credentials.server_name,
            ) as response:
                yield response
        except (aiohttp.ClientError, TimeoutError) as failure:
            raise self._unreachable(_cause(failure)) from None

    def _decode(self, content: bytes) -> Json:
        try:
            return dict(orjson.loads(content))
        except (ValueError, TypeError):
            raise self._unreachable("what answers there is not a Kubernetes API server") from None

    def _unreachable(self, why: str) -> Unreachable:
        return Unreachable(str(URL(self._credentials.server).with_user(None)), why)


def _path_of(resource: Resource, body: Json, subresource: str = "") -> str:
    return resource.path(body["metadata"].get("namespace", ""), body["metadata"]["name"], subresource)


def _encode(body: Json | list[Json]) -> bytes:
    return _UNSAFE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", orjson.dumps(body).decode()).encode()


def _refusal(path: str, status: int, content: bytes) -> ApiError:
    try:
        answer: Any = orjson.loads(content)
    except ValueError:
        answer = None
    secret = re.match(r"/api/v1/(namespaces/[^/]+/)?secrets\b", path) is not None
    return ApiError(status, answer if isinstance(answer, dict) else {}, secret=secret)


def _cause(failure: Exception) -> str:
    if isinstance(failure, TimeoutError):
        return "it did not answer in time"
    if isinstance(failure, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not signed by the kubeconfig's authority, or not for that name"
    if isinstance(failure, aiohttp.ClientConnectorDNSError):
        return "its name does not resolve"
    if isinstance(failure, ssl.SSLError):
        return "the TLS handshake failed"
    if isinstance(failure, aiohttp.ClientConnectorError):
        return (
            "the connection was refused"
            if isinstance(failure.os_error, ConnectionError)
            else "no route to it"
        )
    return "the connection was lost"
