"""What every measurement uses: the control plane, processes to time, and the table of results."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import psutil

from benchmarks.bare import Api
from benchmarks.repository import Repository
from reconciler.sandbox.settings import Home

RECONCILER = (sys.executable, "-m", "reconciler")
BARE = (sys.executable, str(Path(__file__).with_name("bare.py")))

_QUIET = 0.12  # of one core, for the control plane as a whole
_SECRET = "bench"


class Process:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.pid = process.pid
        self.url = ""
        self._process = process
        self._rows: asyncio.Queue[tuple[float, str]] = asyncio.Queue()

    async def read(self) -> None:
        assert self._process.stderr
        async for row in self._process.stderr:
            if b" error: " in row or b"Traceback" in row:
                print(row.decode(), end="", file=sys.stderr)
            self._rows.put_nowait((time.perf_counter(), row.decode()))
        self._rows.put_nowait((0, ""))

    async def says(self, text: str) -> tuple[float, str]:
        """When it next logged that, and the line."""
        async with asyncio.timeout(900):
            while text not in (row := await self._rows.get())[1]:
                if not row[1]:
                    raise RuntimeError(f"a process ended before it said: {text}")
        return row

    async def push(self) -> None:
        async with aiohttp.request(
            "POST", f"{self.url}webhook", headers={"X-Gitlab-Token": _SECRET}
        ) as answer:
            answer.raise_for_status()

    async def get(self, path: str) -> None:
        async with aiohttp.request("GET", self.url + path, raise_for_status=True) as answer:
            await answer.read()

    @property
    def mebibytes(self) -> float:
        return psutil.Process(self.pid).memory_info().rss / 2**20


@dataclass
class Bench:
    home: Home
    api: Api
    programs: Sequence[Path]
    rows: list[str] = field(default_factory=list)
    _synced: dict[int, Repository] = field(default_factory=dict)

    def report(
        self, work: str, ours: str, peer: str, result: str, target: str = "", *, holds: bool = True
    ) -> None:
        verdict = f"{target}: {'holds' if holds else 'missed'}" if target else ""
        self.rows.append(f"| {work} | {ours} | {peer} | {result} | {verdict} |")
        print(self.rows[-1], file=sys.stderr, flush=True)

    async def repository(self, name: str, objects: int) -> Repository:
        await self.api.send("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        return Repository(self.home.run / "repositories", name, objects)

    async def synced(self, objects: int) -> Repository:
        if objects not in self._synced:
            self._synced[objects] = await self.repository(f"size-{objects}", objects)
            await self.timed(*RECONCILER, "sync", self._synced[objects].path)
        return self._synced[objects]

    async def timed(self, *command: str | Path, expect: int = 0) -> float:
        """The seconds that a whole process takes, on a quiet control plane."""
        await self.quiet()
        started = time.perf_counter()
        process = await self._start(command)
        complaint = (await process.communicate())[1].decode()
        if process.returncode != expect:
            raise RuntimeError(f"{command} exited with {process.returncode}: {complaint[-2000:]}")
        return time.perf_counter() - started

    @asynccontextmanager
    async def running(self, *command: str | Path) -> AsyncIterator[Process]:
        started = await self._start(command)
        process = Process(started)
        reading = asyncio.create_task(process.read())
        try:
            yield process
        finally:
            started.terminate()
            await asyncio.gather(started.wait(), reading)

    @asynccontextmanager
    async def loop(self, repository: Repository) -> AsyncIterator[Process]:
        """As in production: it follows a URL, and a webhook tells it of a push."""
        options = ("--webhook=gitlab", "--listen=127.0.0.1:0", "--timeout=15m")
        async with self.running(*RECONCILER, "run", repository.path.as_uri(), *options) as loop:
            loop.url = (await loop.says("the status page is at"))[1].split()[-1]
            await loop.says(" synced ")
            yield loop

    async def quiet(self) -> None:
        """The controllers go on for a while after a write, and would be charged to whoever is next."""
        plane = psutil.Process(int(self.home.lock.read_text())).children()
        deadline = time.monotonic() + 300
        while time.monotonic() < deadline:
            before = sum(sum(each.cpu_times()[:2]) for each in plane)
            await asyncio.sleep(1)
            if sum(sum(each.cpu_times()[:2]) for each in plane) - before < _QUIET:
                return
        raise RuntimeError("the control plane does not come to rest")

    @contextmanager
    def audited(self) -> Iterator[Counter[tuple[str, str]]]:
        """Counts the reconciler's requests during the block, by verb and resource."""
        requests = Counter[tuple[str, str]]()
        with self.home.audit_log.open("rb") as log:
            log.seek(0, os.SEEK_END)
            yield requests
            events = map(json.loads, log.read().split(b"\n")[:-1])
        requests.update(
            (each["verb"], each.get("objectRef", {}).get("resource", ""))
            for each in events
            if each["userAgent"] == "npu-reconciler"
        )

    async def _start(self, command: Sequence[str | Path]) -> asyncio.subprocess.Process:
        ambient = {k: v for k, v in os.environ.items() if not k.startswith(("RECONCILER_", "KUBE", "GIT_"))}
        ours = {
            "KUBECONFIG": str(self.home.kubeconfig),
            "HOME": str(self.home.run),
            "XDG_CACHE_HOME": str(self.home.run / "cache"),
            "PATH": os.pathsep.join([*map(str, self.programs), os.environ["PATH"]]),
            "RECONCILER_WEBHOOK_SECRET": _SECRET,
        }
        return await asyncio.create_subprocess_exec(
            *command,
            env=ambient | ours,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )


def p95(samples: Sequence[float]) -> float:
    return statistics.quantiles(samples, n=20, method="inclusive")[-1]


def shown(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
