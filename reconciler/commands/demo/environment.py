"""Helpers for the steps of the demo.

The helpers create a git repository, run `reconciler` commands, and wait for the results in the cluster.
"""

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
from reconciler.targets.connected_targets import ConnectedTargets
from reconciler.targets.kubernetes.connection import KubernetesConnection

T = TypeVar("T")

_TIMEOUT_SECONDS = 30
_INDENT = "   "


class DemoEnvironment:
    """Runs commands against the demo's sandbox and repository, and prints each command and its output."""

    def __init__(self, sandbox: SandboxFolder, out: Console, *, keep: bool) -> None:
        self._out = out
        self.repo = sandbox.run / "repo"
        self._sandbox = sandbox
        self._keep = keep
        self._log = sandbox.log_of("reconciler")
        self._log_lines_shown = 0
        self._scene_count = 0
        # Keep the user's own cluster, settings and git hooks out of the demo.
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("RECONCILER_", "GIT_"))
        }
        self._environment = inherited | {
            "KUBECONFIG": str(sandbox.kubeconfig),
            "RECONCILER_SANDBOX_DIR": str(sandbox.root),
            "RECONCILER_TIMEOUT": str(_TIMEOUT_SECONDS),
            "RECONCILER_LISTEN": "127.0.0.1:0",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_SYSTEM": os.devnull,
            **({"FORCE_COLOR": "1"} if self._out.is_terminal else {}),
        }

    def create_repository(self, folder: Path) -> None:
        """Move the example files into the sandbox's folder, and commit the files to a new git repository."""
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
        """Start one step of the demo by printing the step's number and title.

        Yield a function that prints the step's result and how long the step took.
        """
        self._scene_count += 1
        self._out.print(line((f"{self._scene_count}. {title}", "bold")))
        started = time.monotonic()

        def confirm(description: str) -> None:
            self.show(
                line(("✓ ", "bold green"), description, (f" ({time.monotonic() - started:.1f} s)", "dim"))
            )

        yield confirm
        self._out.print()

    def show(self, *rows: Text) -> None:
        for row in rows:
            for part in row.split("\n", allow_blank=True):
                self._out.print(Text(_INDENT) + part if part.plain else "")

    def show_command(self, *command: str) -> None:
        self.show(line((f"$ {shlex.join(command)}", "bold cyan")))

    async def reconciler(self, *arguments: str, expect: int = 0, last_line_only: bool = False) -> None:
        """Run a `reconciler` command, and print the command's output.

        Raise an error if the command's exit code is not `expect`.
        """
        self.show_command("reconciler", *arguments)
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
        self.show(*map(Text.from_ansi, rows[-1:] if last_line_only and as_expected else rows))
        if not as_expected:
            raise Failure(
                "demo",
                f"reconciler {arguments[0]} exited with {process.returncode}, but {expect} was expected",
            )

    @asynccontextmanager
    async def running_daemon(self, *arguments: str) -> AsyncIterator[None]:
        """Run `reconciler run` in the background for the duration of the `async with` block.

        If the demo was started with --keep, the process keeps running after the block ends.
        """
        self.show_command("reconciler", "run", *arguments)
        command = _command(("run", *arguments))
        with self._log.open("wb") as log:
            if self._keep:
                with background_process(self._sandbox, command, log, self.repo, self._environment):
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
        """The URL of the status page, from the daemon's log."""
        return self._log.read_text(errors="replace").partition("status page is at ")[2].split()[0]

    async def show_log(self, until: str, hide: tuple[str, ...] = ()) -> None:
        """Print the new lines of the daemon's log as they come, until one contains the text `until`.

        A line that contains one of the texts in `hide` is not printed.
        """

        async def new_lines() -> list[str]:
            return self._log.read_text(errors="replace").split("\n")[self._log_lines_shown : -1]

        rows: list[str] = []
        while not any(until in row for row in rows):
            rows = await self.until(f"the reconciler logs '{until}'", new_lines)
            self._log_lines_shown += len(rows)
            shown = (row for row in rows if not any(text in row for text in hide))
            self.show(*(line((f"run │ {row.split(' ', 2)[-1]}", "dim")) for row in shown))

    def show_fleet(self, status: Status) -> None:
        self.show(Text(), *fleet_text(status.nodes, self._out.width - len(_INDENT)))

    async def until(self, description: str, check: Callable[[], Awaitable[T | None]]) -> T:
        """Call `check` repeatedly until `check` returns a true value, and return that value.

        After a timeout, raise an error. `description` names the expected condition in the error message.
        """
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not (result := await check()):
            if time.monotonic() > deadline:
                log = (
                    f"; the log of `reconciler run` ends with:\n{last_lines(self._log)}"
                    if self._log.exists()
                    else ""
                )
                raise Failure(
                    "demo", f"timed out after {_TIMEOUT_SECONDS}s while waiting until {description}{log}"
                )
            await asyncio.sleep(0.05)
        return result

    async def until_status(
        self, client: Client, description: str, condition: Callable[[Status], object]
    ) -> Status:
        async def check() -> Status | None:
            status = await read_status(ConnectedTargets((KubernetesConnection(client),)))
            return status if condition(status) else None

        return await self.until(description, check)


def _command(arguments: tuple[str, ...]) -> list[str]:
    return [sys.executable, "-m", "reconciler", *arguments]
