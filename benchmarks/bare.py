"""The least that a client can do. As a program it is the peer: `bare.py apply FILE`, or `bare.py evict`."""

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
WIDTH = 16  # as the reconciler's


class Api:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    @classmethod
    @asynccontextmanager
    async def connect(cls, kubeconfig: Path) -> AsyncIterator[Self]:
        config = json.loads(kubeconfig.read_text())  # noqa: ASYNC240
        cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
        trust = ssl.create_default_context(
            cadata=base64.b64decode(cluster["certificate-authority-data"]).decode()
        )
        async with aiohttp.ClientSession(
            cluster["server"],
            connector=aiohttp.TCPConnector(ssl=trust, limit=0),
            headers={"Authorization": f"Bearer {token}", "User-Agent": "bare"},
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=2**21,
        ) as session:
            yield cls(session)

    async def send(self, method: str, path: str, body: object = None, kind: str = "") -> Json:
        kind = kind or ("application/merge-patch+json" if method == "PATCH" else "application/json")
        data = None if body is None else orjson.dumps(body)
        async with self._session.request(method, path, data=data, headers={"Content-Type": kind}) as answer:
            content: Json = orjson.loads(await answer.read())
        if answer.status >= 300:
            raise RuntimeError(f"{method} {path}: {content.get('message')}")
        return content

    async def version(self, path: str) -> str:
        return str((await self.send("GET", f"{path}?limit=1"))["metadata"]["resourceVersion"])

    async def watch(self, path: str, version: str) -> AsyncIterator[tuple[str, Json]]:
        query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": "86400"}
        async with self._session.get(path, params=query) as answer:
            async for row in answer.content:
                event = orjson.loads(row)
                yield event["type"], event["object"]
        raise RuntimeError(f"the watch of {path} ended")


async def each(items: Iterable[T], action: Callable[[T], Awaitable[object]]) -> None:
    queue = iter(items)

    async def work() -> None:
        for item in queue:
            await action(item)

    await asyncio.gather(*(work() for _ in range(WIDTH)))


def path_of(body: Json) -> str:
    root = "/api/v1" if body["apiVersion"] == "v1" else f"/apis/{body['apiVersion']}"
    namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
    return f"{root}/namespaces/{namespace}/{body['kind'].lower()}s/{name}"


async def apply(api: Api, bodies: list[Json]) -> None:
    """A dry run of each object, and then its apply."""
    query = "?fieldManager=bare&force=true"
    await each(bodies, lambda body: api.send("PATCH", f"{path_of(body)}{query}&dryRun=All", body, APPLY))
    await each(bodies, lambda body: api.send("PATCH", f"{path_of(body)}{query}", body, APPLY))


async def evict(api: Api) -> None:
    """Deletes the pod on each chip that a report calls unhealthy. It checks nothing, and records nothing."""
    holders: dict[tuple[str, str], str] = {}

    def note(pod: Json) -> None:
        chip = pod["metadata"].get("annotations", {}).get(REAL_CHIPS)
        if chip and "deletionTimestamp" not in pod["metadata"]:
            holders[pod["spec"]["nodeName"], chip] = path_of({"apiVersion": "v1", "kind": "Pod"} | pod)

    async def follow(version: str) -> None:
        async for _, pod in api.watch("/api/v1/pods", version):
            note(pod)

    pods, version = await api.send("GET", "/api/v1/pods"), await api.version(REPORTS)
    for pod in pods.pop("items"):
        note(pod)
    async with asyncio.TaskGroup() as group:
        group.create_task(follow(pods["metadata"]["resourceVersion"]))
        print("watching", file=sys.stderr, flush=True)
        async for _, report in api.watch(REPORTS, version):
            node = report["metadata"]["name"].removeprefix(REPORT_PREFIX)
            devices = orjson.loads(report["data"]["DeviceInfoCfg"])["DeviceInfo"]["DeviceList"]
            for chip in devices[f"{CHIP}-Unhealthy"].split(","):
                if path := holders.pop((node, chip), None):
                    group.create_task(api.send("DELETE", path))


async def main(bodies: list[Json] | None) -> None:
    async with Api.connect(Path(os.environ["KUBECONFIG"])) as api:
        await (evict(api) if bodies is None else apply(api, bodies))


if __name__ == "__main__":
    asyncio.run(main(orjson.loads(Path(sys.argv[2]).read_bytes()) if sys.argv[1] == "apply" else None))
