"""A minimal Kubernetes client, which shows the least time that a task can take.

Run as a program, with `apply FILE` or `evict`, it is the "bare client" or "bare script" of the results.
"""

import asyncio
import base64
import json
import os
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import aiohttp
import orjson

Json = dict[str, Any]
T = TypeVar("T")

REPORTS = "/api/v1/namespaces/kube-system/configmaps"
REPORT_PREFIX = "mindx-dl-deviceinfo-"
CHIP, REAL_CHIPS = "huawei.com/Ascend910", "huawei.com/AscendReal"
APPLY = "application/apply-patch+yaml"
CONCURRENCY = 16  # the same as the reconciler's


class MinimalClient:
    """Sends requests to the API server, with no retries and no discovery."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    @classmethod
    @asynccontextmanager
    async def connect(cls, kubeconfig: Path) -> AsyncIterator[Self]:
        config = json.loads(kubeconfig.read_text())  # noqa: ASYNC240
        cluster = config["clusters"][0]["cluster"]
        token = config["users"][0]["user"]["token"]
        ssl_context = ssl.create_default_context(
            cadata=base64.b64decode(cluster["certificate-authority-data"]).decode()
        )
        async with aiohttp.ClientSession(
            cluster["server"],
            connector=aiohttp.TCPConnector(ssl=ssl_context, limit=0),
            headers={"Authorization": f"Bearer {token}", "User-Agent": "bare"},
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=2**21,
        ) as session:
            yield cls(session)

    async def send(self, method: str, path: str, body: object = None, content_type: str = "") -> Json:
        content_type = content_type or (
            "application/merge-patch+json" if method == "PATCH" else "application/json"
        )
        data = None if body is None else orjson.dumps(body)
        async with self._session.request(
            method, path, data=data, headers={"Content-Type": content_type}
        ) as response:
            content: Json = orjson.loads(await response.read())
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {content.get('message')}")
        return content

    async def resource_version(self, path: str) -> str:
        """Return the current resourceVersion of a collection, to start a watch from."""
        return str((await self.send("GET", f"{path}?limit=1"))["metadata"]["resourceVersion"])

    async def watch(self, path: str, resource_version: str) -> AsyncIterator[tuple[str, Json]]:
        query = {"watch": "true", "resourceVersion": resource_version, "timeoutSeconds": "86400"}
        async with self._session.get(path, params=query) as response:
            async for row in response.content:
                event = orjson.loads(row)
                yield event["type"], event["object"]
        raise RuntimeError(f"the watch of {path} ended")


async def for_each(items: Iterable[T], action: Callable[[T], Awaitable[object]]) -> None:
    """Run `action` on every item, `CONCURRENCY` at a time."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await action(item)

    await asyncio.gather(*(worker() for _ in range(CONCURRENCY)))


def path_of(body: Json) -> str:
    """Return the API path of a namespaced object."""
    root = "/api/v1" if body["apiVersion"] == "v1" else f"/apis/{body['apiVersion']}"
    namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
    return f"{root}/namespaces/{namespace}/{body['kind'].lower()}s/{name}"


async def apply(api: MinimalClient, bodies: list[Json]) -> None:
    """Dry-run every object, and then apply every object."""
    query = "?fieldManager=bare&force=true"
    await for_each(bodies, lambda body: api.send("PATCH", f"{path_of(body)}{query}&dryRun=All", body, APPLY))
    await for_each(bodies, lambda body: api.send("PATCH", f"{path_of(body)}{query}", body, APPLY))


async def evict(api: MinimalClient) -> None:
    """Delete the pod on each chip that is reported as unhealthy, without any checks or records."""
    pod_paths: dict[tuple[str, str], str] = {}

    def remember(pod: Json) -> None:
        chip = pod["metadata"].get("annotations", {}).get(REAL_CHIPS)
        if chip and "deletionTimestamp" not in pod["metadata"]:
            pod_paths[pod["spec"]["nodeName"], chip] = path_of({"apiVersion": "v1", "kind": "Pod"} | pod)

    async def follow(resource_version: str) -> None:
        async for _, pod in api.watch("/api/v1/pods", resource_version):
            remember(pod)

    pods = await api.send("GET", "/api/v1/pods")
    resource_version = await api.resource_version(REPORTS)
    for pod in pods.pop("items"):
        remember(pod)
    async with asyncio.TaskGroup() as group:
        group.create_task(follow(pods["metadata"]["resourceVersion"]))
        print("watching", file=sys.stderr, flush=True)
        async for _, report in api.watch(REPORTS, resource_version):
            node = report["metadata"]["name"].removeprefix(REPORT_PREFIX)
            devices = orjson.loads(report["data"]["DeviceInfoCfg"])["DeviceInfo"]["DeviceList"]
            for chip in devices[f"{CHIP}-Unhealthy"].split(","):
                if path := pod_paths.pop((node, chip), None):
                    group.create_task(api.send("DELETE", path))


async def main(bodies: list[Json] | None) -> None:
    async with MinimalClient.connect(Path(os.environ["KUBECONFIG"])) as api:
        await (evict(api) if bodies is None else apply(api, bodies))


if __name__ == "__main__":
    asyncio.run(main(orjson.loads(Path(sys.argv[2]).read_bytes()) if sys.argv[1] == "apply" else None))
