"""What the demo works with: a git repository, the real commands, and eyes on the cluster."""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.text import Text

from reconciler.commands.status import read_status
from reconciler.core.errors import Failure
from reconciler.kube.client import Client
from reconciler.report.status import Status, fleet_text
from reconciler.report.text import line
from reconciler.sandbox.lifecycle import background_process
from reconciler.sandbox.processes import last_lines, spawn
from reconciler.sandbox.settings import SandboxFolder
from reconciler.targets.connected import ConnectedTargets
from reconciler.targets.kubernetes.connection import KubernetesConnection

T = TypeVar("T")

_PATIENCE = 30
_INDENT = "   "


class Stage:
    def __init__(self, home: SandboxFolder, out: Console, *, keep: bool) -> None:
        self._out = out
        self.repo = home.run / "repo"
        self._home = home
        self._keep = keep
        self._log = home.log_of("reconciler")
        self._log_shown = 0
        self._scenes = 0
        # None of the user's own cluster, settings or git hooks may reach the demo.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RECONCILER_", "GIT_"))}
        self._environment = inherited | {
            "KUBECONFIG": str(home.kubeconfig),
            "RECONCILER_SANDBOX_DIR": str(home.root),
            "RECONCILER_TIMEOUT": str(_PATIENCE),
            "RECONCILER_LISTEN": "127.0.0.1:0",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_SYSTEM": os.devnull,
            **({"FORCE_COLOR": "1"} if self._out.is_terminal else {}),
        }

    def take_repository(self, folder: Path) -> None:
        shutil.move(folder, self.repo)
        self.git("init")
        self.git("symbolic-ref", "HEAD", "refs/heads/main")
        self.git("add", ".")
        self.git("commit", "--message=Start from the example")

    def git(self, *arguments: str) -> None:
        identity = ["-c", "user.name=demo", "-c", "user.email=demo@example.com"]
        done = subprocess.run(
            ["git", *identity, *arguments], cwd=self.repo, env=self._environment, capture_output=True
        )
        if done.returncode:
            raise Failure("demo", f"git {arguments[0]} failed: {done.stderr.decode().strip()}")

    @contextmanager
    def scene(self, title: str) -> Iterator[Callable[[str], None]]:
        """Yields a function that says what was seen, and how long that took."""
        self._scenes += 1
        self._out.print(line((f"{self._scenes}. {title}", "bold")))
        started = time.monotonic()

        def saw(what: str) -> None:
            self.say(line(("✓ ", "bold green"), what, (f" ({time.monotonic() - started:.1f} s)", "dim")))

        yield saw
        self._out.print()

    def say(self, *rows: Text) -> None:
        for row in rows:
            for part in row.split("\n", allow_blank=True):
                self._out.print(Text(_INDENT) + part if part.plain else "")

    def typed(self, *command: str) -> None:
        self.say(line((f"$ {shlex.join(command)}", "bold cyan")))

    async def reconciler(self, *arguments: str, expect: int = 0, last_line_only: bool = False) -> None:
        self.typed("reconciler", *arguments)
        process = await asyncio.create_subprocess_exec(
            *_command(arguments),
            cwd=self.repo,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        try:
            rows = (await process.communicate())[0].decode(errors="replace").strip().split("\n")
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        as_expected = process.returncode == expect
        self.say(*map(Text.from_ansi, rows[-1:] if last_line_only and as_expected else rows))
        if not as_expected:
            raise Failure("demo", f"reconciler {arguments[0]} exited with {process.returncode}, not {expect}")

    @asynccontextmanager
    async def loop(self, *arguments: str) -> AsyncIterator[None]:
        self.typed("reconciler", "run", *arguments)
        command = _command(("run", *arguments))
        with self._log.open("wb") as log:
            if self._keep:
                with background_process(self._home, command, log, self.repo, self._environment):
                    yield
                return
            process = spawn(command, log, cwd=self.repo, env=self._environment)
        try:
            yield
        finally:
            process.kill()
            process.wait()

    @property
    def status_page(self) -> str:
        return self._log.read_text(errors="replace").partition("status page is at ")[2].split()[0]

    async def show_log(self, until: str) -> None:
        """Shows what the loop has logged since the last time, once it has said `until`."""

        async def fresh() -> list[str]:
            rows = self._log.read_text(errors="replace").split("\n")[self._log_shown : -1]
            return rows if any(until in row for row in rows) else []

        rows = await self.until(f"the loop logs '{until}'", fresh)
        self._log_shown += len(rows)
        self.say(*(line((f"run │ {row.split(' ', 2)[-1]}", "dim")) for row in rows))

    def show_fleet(self, status: Status) -> None:
        self.say(Text(), *fleet_text(status.machines, self._out.width - len(_INDENT)))

    async def until(self, what: str, look: Callable[[], Awaitable[T | None]]) -> T:
        deadline = time.monotonic() + _PATIENCE
        while not (seen := await look()):
            if time.monotonic() > deadline:
                log = f"; the loop's last words:\n{last_lines(self._log)}" if self._log.exists() else ""
                raise Failure("demo", f"waited {_PATIENCE}s in vain until {what}{log}")
            await asyncio.sleep(0.05)
        return seen

    async def until_status(self, client: Client, what: str, holds: Callable[[Status], object]) -> Status:
        async def look() -> Status | None:
            status = await read_status(ConnectedTargets((KubernetesConnection(client),)))
            return status if holds(status) else None

        return await self.until(what, look)


def _command(arguments: tuple[str, ...]) -> list[str]:
    return [sys.executable, "-m", "reconciler", *arguments]
