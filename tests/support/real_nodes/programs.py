"""What a machine needs to run real nodes, and the Debian packages that are unpacked for them."""

import os
import shutil

from tests.support.real_nodes.cache import cached
from tests.support.real_nodes.cgroups import hierarchies
from tests.support.real_nodes.enclosure import PATH, checked

# Unpacked and not installed, because containerd's package would start a service on this machine.
_PACKAGES = ("containerd", "runc", "containernetworking-plugins", "busybox-static", "tini")
_TOOLS = ("apt-get", "ip", "mmdebstrap", "nsenter", "unshare")


def missing_requirement():
    """Return why this machine cannot run real nodes, or None if it can."""
    if os.geteuid() != 0:
        return "real nodes need root"
    if missing := [tool for tool in _TOOLS if not shutil.which(tool, path=PATH)]:
        return f"real nodes need {', '.join(missing)}"
    if not hierarchies():
        return "real nodes need cgroup v1"
    return None


def debian_programs():
    """Return a folder with the files of the packages."""

    def unpack(folder):
        checked(["apt-get", "download", *_PACKAGES], cwd=folder)
        for package in list(folder.glob("*.deb")):
            checked(["dpkg", "--extract", package, folder])
            package.unlink()

    return cached("programs", _PACKAGES, unpack)
