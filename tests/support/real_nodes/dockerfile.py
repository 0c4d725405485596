"""Builds an image from a Dockerfile, without a Docker daemon or a registry.

Each RUN runs as written, in a chroot. Only the base images are replaced: Debian 12 with its Python 3.11
stands in for python:3.11-slim, and a stage that runs `conda create` is downloaded from conda-forge.
An instruction that is not implemented here is an error.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import ssl
from pathlib import Path

import pathspec
from rich.console import Console

from reconciler.sandbox import binaries
from tests.support.real_nodes.cache import cached
from tests.support.real_nodes.enclosure import checked
from tests.support.real_nodes.images import IMAGE_PATH, write_image

_BASE = "python:3.11-slim"
_DEBIAN = ("--variant=minbase", "--include=python3-pip,python-is-python3", "bookworm")
_MOUNT = "--mount=target=/source "
_PASSED_ON = ("http_proxy", "https_proxy", "no_proxy", "pip_index_url", "pip_default_timeout")
# Looked up on import, because tests change SSL_CERT_FILE.
_AUTHORITIES = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
# The mounts are private to the command, and its processes end with it.
_IN_CHROOT = """
set -e
mount -t proc proc "$1/proc"
mount --rbind /dev "$1/dev"
mount -t tmpfs tmpfs "$1/run"
cp "$2" "$1/run/authorities.pem"
cp /etc/hosts /etc/resolv.conf "$1/etc"
[ -z "$3" ] || mount --bind --read-only --mkdir "$3" "$1/source"
exec chroot "$1" sh -c "$4"
"""


def build_image(name, dockerfile, context):
    """Return the archive of an image. `context` maps the paths in the build context to files."""
    *earlier_stages, (base, *steps) = _stages(dockerfile)
    assert base == ("FROM", _BASE), f"there is no stand-in for {base}"
    conda_stages = dict(map(_conda_stage, earlier_stages))
    first_with_context = next(number for number, (_, text) in enumerate(steps) if text.startswith(_MOUNT))
    early, late = steps[:first_with_context], steps[first_with_context:]
    label = re.sub(r"\W", "-", name)

    def build_early(folder):
        checked(["cp", "--archive", cached("debian", _DEBIAN, _bootstrap) / "tree", folder])
        config = _follow(early, folder / "tree", None, conda_stages)
        (folder / "config.json").write_text(json.dumps(config))

    def build_late(folder):
        start = cached(f"{label}-start", (_DEBIAN, earlier_stages, early), build_early)
        checked(["cp", "--archive", start / "tree", folder])
        for path, file in context.items():
            (folder / "context" / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / "context" / path)
        config = json.loads((start / "config.json").read_text())
        config |= _follow(late, folder / "tree", folder / "context", conda_stages)
        write_image(folder / "image.tar", name, folder / "tree", **config)
        shutil.rmtree(folder / "tree")

    digests = {str(path): hashlib.sha256(file.read_bytes()).hexdigest() for path, file in context.items()}
    inputs = (_DEBIAN, earlier_stages, steps, sorted(digests.items()))
    return cached(label, inputs, build_late) / "image.tar"


def context_of(folder):
    """Return the files of a folder that its .dockerignore lets into a build, by their relative paths."""
    ignored = pathspec.PathSpec.from_lines("gitignore", (folder / ".dockerignore").read_text().splitlines())
    tops = [top for top in folder.iterdir() if not ignored.match_file(top.name)]
    files = (file for top in tops for file in (top, *top.rglob("*")) if file.is_file())
    return {path: file for file in files if not ignored.match_file(path := file.relative_to(folder))}


def _stages(dockerfile):
    """Return the instructions of each stage, as pairs of a keyword and its text."""
    stages = []
    for line in dockerfile.read_text().replace("\\\n", "").splitlines():
        if line.strip() and not line.startswith("#"):
            keyword, _, text = line.partition(" ")
            if keyword == "FROM":
                stages.append([])
            stages[-1].append((keyword, text))
    return stages


def _conda_stage(stage):
    """Return the name of a stage that only runs `conda create`, and its prefix and packages."""
    (_, origin), (_, command) = stage
    options, _, arguments = command.partition(" --prefix ")
    assert options.startswith("conda create"), f"there is no stand-in for {stage}"
    prefix, *packages = shlex.split(arguments)
    return origin.split()[-1], (prefix, packages)


def _bootstrap(folder):
    # The slim image has no documentation either.
    slim = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")]
    checked(["unshare", "--mount", "mmdebstrap", "--quiet", *slim, *_DEBIAN, folder / "tree"])
    (folder / "tree/usr/lib/python3.11/EXTERNALLY-MANAGED").unlink()  # lets pip install into /usr/local


def _follow(steps, tree, context, conda_stages):
    """Carry out instructions in the folder `tree`, and return what they set in the image's config."""
    config = {}
    for keyword, text in steps:
        match keyword:
            case "RUN":
                _run(text.removeprefix(_MOUNT), tree, context if text.startswith(_MOUNT) else "")
            case "COPY":
                _copy(text, tree, conda_stages)
            case "USER":
                config["User"] = text
            case "WORKDIR":
                config["WorkingDir"] = text
            case "ENTRYPOINT":
                config["Entrypoint"] = json.loads(text)
            case _:
                raise NotImplementedError(f"{keyword} {text}")
    return config


def _run(command, tree, context):
    environment = {name: value for name, value in os.environ.items() if name.lower() in _PASSED_ON}
    environment |= {"PATH": IMAGE_PATH, "PIP_CERT": "/run/authorities.pem"}
    isolated = ["unshare", "--mount", "--pid", "--kill-child", "sh", "-c", _IN_CHROOT, "sh"]
    checked([*isolated, tree, _AUTHORITIES, context, command], env=environment)


def _copy(text, tree, conda_stages):
    option, *sources, target = text.split()
    prefix, packages = conda_stages[option.removeprefix("--from=")]
    name = re.sub(r"[^\w.]", "-", "-".join(packages))
    installed = binaries.fetch_packages(name, packages, Console(stderr=True)).parent
    for source in sources:
        shutil.copy(installed / Path(source).relative_to(prefix), tree / target.lstrip("/"))
