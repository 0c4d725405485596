"""Writes container images as archives that containerd can import."""

import hashlib
import json
import platform
import shutil
import tempfile
from pathlib import Path

from tests.support.real_nodes.cache import cached
from tests.support.real_nodes.enclosure import PATH, checked
from tests.support.real_nodes.programs import debian_programs

BUSYBOX = "example.com/busybox:1"  # also the pause image
IMAGE_PATH = f"/usr/local/sbin:/usr/local/bin:{PATH}"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def write_image(archive, name, tree, **config):
    """Write an image whose one layer is the folder `tree`. `config` has Entrypoint, User and the like."""
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        layer = Path(scratch, "layer.tar")
        checked(["tar", "--create", "--numeric-owner", f"--file={layer}", f"--directory={tree}", "."])
        with layer.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        files = {
            "manifest.json": [{"Config": "config.json", "RepoTags": [name], "Layers": [layer.name]}],
            "config.json": {
                "os": "linux",
                "architecture": _ARCHITECTURES[platform.machine()],
                "config": {"Env": [f"PATH={IMAGE_PATH}"], **config},
                "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
            },
        }
        for file, content in files.items():
            Path(scratch, file).write_text(json.dumps(content))
        checked(["tar", "--create", f"--file={archive}", f"--directory={scratch}", *files, layer.name])
    return archive


def busybox_image(name=BUSYBOX, scripts=None):
    """Return an image that has a shell, and by default only waits. `scripts` has more commands, by name."""
    busybox = next(debian_programs().glob("**/bin/busybox"))

    def build(folder):
        (programs := folder / "tree/bin").mkdir(parents=True)
        shutil.copy(busybox, programs)
        for applet in set(checked([busybox, "--list"]).split()) - {"busybox"}:
            (programs / applet).symlink_to("busybox")
        for command, script in (scripts or {}).items():
            (programs / command).write_text(f"#!/bin/sh\n{script}\n")
            (programs / command).chmod(0o755)
        write_image(folder / "image.tar", name, programs.parent, Cmd=["sleep", "inf"])

    return cached("busybox", (name, scripts, busybox), build) / "image.tar"
