"""Keeps what is slow to build in the user's cache folder."""

import fcntl
import hashlib
import shutil

import platformdirs

# Looked up on import, because tests change XDG_CACHE_HOME.
CACHE = platformdirs.user_cache_path("npu-reconciler") / "real-nodes"
_VERSIONS_KEPT = 3


def cached(name, inputs, build):
    """Return a folder that `build` has filled. It is built again when the text of `inputs` changes."""
    versions = CACHE / name
    versions.mkdir(parents=True, exist_ok=True)
    folder = versions / hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            unfinished = versions / "unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            build(unfinished)
            unfinished.rename(folder)
        folder.touch()
        for old in sorted(versions.iterdir(), key=lambda path: path.stat().st_mtime)[:-_VERSIONS_KEPT]:
            shutil.rmtree(old)
    return folder
