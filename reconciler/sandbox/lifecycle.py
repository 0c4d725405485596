"""Starts and stops a sandbox."""

import fcntl
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import platformdirs

from reconciler.api.node_pool import NodePool
from reconciler.core.errors import Failure
from reconciler.sandbox.processes import last_lines
from reconciler.sandbox.settings import ChipSplit, Delays, SandboxFolder, SandboxSettings, SimulatedMachine

_STOP_TIMEOUT = 10
_NODES_PER_SELECTOR = 3


def sandbox_folder(folder: Path | None) -> SandboxFolder:
    """Return the paths of the sandbox in `folder`. If `folder` is None, use the user's default folder."""
    return SandboxFolder((folder or platformdirs.user_state_path("npu-reconciler") / "sandbox").resolve())


def machines_of(
    pools: Collection[NodePool],
    splits: Mapping[str, ChipSplit] | None = None,
    *,
    hot_reset: bool = False,
    speed: float = 1,
    seed: int | None = None,
) -> list[SimulatedMachine]:
    """Return one simulated machine for each node of the NodePools.

    `splits` maps a pool's name to the way in which the pool's chips are divided among pods. The real
    programs' delays are divided by `speed`.
    """
    machines = []
    taken = {name for pool in pools for name in pool.spec.node_names}
    for pool in pools:
        spec, split = pool.spec, (splits or {}).get(pool.metadata.name)
        _check_split(pool, split)
        names = _names_for_selector(pool, taken) if spec.node_selector else spec.node_names
        taken.update(names)
        machines += [
            SimulatedMachine(
                name=name,
                stack=spec.effective_stack,
                chip_type=_chip_type_of(pool),
                chips=spec.chips,
                duo=bool(spec.hardware and spec.hardware.duo),
                split=split,
                hot_reset=hot_reset,
                family=spec.hardware.family if spec.hardware else "",
                delays=Delays().faster(speed),
                seed=seed,
                labels=spec.node_selector or {},
            )
            for name in names
        ]
    return machines


def _names_for_selector(pool: NodePool, taken: Collection[str]) -> list[str]:
    """Make up nodes for a pool that has a `nodeSelector`. The nodes in its `maintenance` exist too."""
    numbered = (f"{pool.metadata.name}-{number}" for number in itertools.count(1))
    made_up = itertools.islice((name for name in numbered if name not in taken), _NODES_PER_SELECTOR)
    return list(
        dict.fromkeys([*made_up, *(name for name in pool.spec.maintenance_nodes if name not in taken)])
    )


def _chip_type_of(pool: NodePool) -> str:
    if pool.spec.effective_stack == "MindCluster" and pool.spec.hardware:
        return pool.spec.hardware.chip_type
    return pool.spec.chip_resource.rpartition("/")[2]


def _check_split(pool: NodePool, split: ChipSplit | None) -> None:
    name, stack = pool.metadata.name, pool.spec.effective_stack
    if stack == "HAMi" and split not in (None, ChipSplit.SHARED):
        raise Failure(
            "usage",
            f"--split {name}={split}: the pool runs HAMi, which gives a vNPU to each pod that asks for less "
            f"than a chip's memory; remove the option, or use --split {name}=shared for soft slicing",
        )
    if stack == "HuaweiCloud" and split:
        raise Failure(
            "usage",
            f"--split {name}={split}: the sandbox simulates only whole chips on Huawei Cloud; "
            "remove the option",
        )


@contextmanager
def running_sandbox(home: SandboxFolder, settings: SandboxSettings, *, keep: bool = False) -> Iterator[None]:
    """Start a sandbox, and run the `with` block when the sandbox is ready.

    The sandbox stops when the block or this process ends. If `keep` is true and the block succeeds, the
    sandbox keeps running instead.
    """
    supervisor = _start_supervisor(home, settings)
    assert supervisor.stdin
    assert supervisor.stdout
    kept = False
    try:
        answer = supervisor.stdout.readline().decode()
        if answer != "ready\n":
            answer += supervisor.stdout.read().decode()
            reason = answer.strip() or last_lines(home.log_of("supervisor"))
            raise Failure("sandbox", f"the sandbox did not start: {reason}")
        yield
        if keep:
            os.write(supervisor.stdin.fileno(), b"keep\n")
            kept = True
    finally:
        supervisor.stdin.close()
        supervisor.stdout.close()
        if not kept:
            try:
                supervisor.wait(_STOP_TIMEOUT)
            except subprocess.TimeoutExpired:
                supervisor.kill()
                supervisor.wait()


@contextmanager
def background_process(
    home: SandboxFolder, command: Sequence[str], log: IO[bytes], cwd: Path, env: Mapping[str, str]
) -> Iterator[None]:
    """Start a background program that is stopped together with the sandbox.

    If the `with` block fails, the program is killed. Otherwise the program keeps running until the function
    `down` stops the sandbox.
    """
    with home.background_lock.open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        lock.write(str(process.pid).encode())
    try:
        yield
    except BaseException:
        process.kill()
        process.wait()
        raise


def is_up(home: SandboxFolder) -> bool:
    """Return whether any process of the sandbox is running."""
    return _is_locked(home.lock)


def down(home: SandboxFolder) -> bool:
    """Stop the sandbox and delete the sandbox's data. Return whether the sandbox was running."""
    was_up = is_up(home)
    _stop_lock_holder(home.background_lock)
    _stop_lock_holder(home.lock)
    if home.settings.exists():
        shutil.rmtree(home.run)
    return was_up


def _is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    with path.open("rb") as lock:
        return not _try_lock(lock)


def _stop_lock_holder(lock: Path) -> None:
    """Stop the process whose pid is in the lock file, and wait until the lock is free."""
    # Use the pid only while the file is locked. After that, another program could have the same pid.
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        if _is_locked(lock):
            with suppress(ProcessLookupError, ValueError):
                os.kill(int(lock.read_text()), signal_number)
        deadline = time.monotonic() + _STOP_TIMEOUT
        while _is_locked(lock) and time.monotonic() < deadline:
            time.sleep(0.02)
    if _is_locked(lock):
        raise Failure("sandbox", f"the sandbox did not stop; kill the processes that keep {lock} open")


def _start_supervisor(home: SandboxFolder, settings: SandboxSettings) -> subprocess.Popen[bytes]:
    home.root.mkdir(parents=True, exist_ok=True)
    if home.run.exists() and not home.settings.exists():
        raise Failure(
            "sandbox",
            f"{home.run} already exists, but is not a sandbox's folder; set --dir to another folder",
        )
    with home.lock.open("ab") as lock:
        if not _try_lock(lock):
            raise Failure(
                "sandbox", f"a sandbox is already up in {home.root}; stop it with `reconciler sandbox down`"
            )
        lock.truncate(0)
        _stop_lock_holder(home.background_lock)
        shutil.rmtree(home.run, ignore_errors=True)
        home.run.mkdir(mode=0o700)
        home.settings.write_text(settings.model_dump_json())
        with home.log_of("supervisor").open("wb") as log:
            supervisor = subprocess.Popen(
                [sys.executable, "-m", "reconciler.sandbox.supervisor", home.root, str(lock.fileno())],
                cwd=home.run,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        lock.write(str(supervisor.pid).encode())
    return supervisor


def _try_lock(lock: IO[bytes]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
