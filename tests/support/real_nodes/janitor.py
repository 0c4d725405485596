"""Removes a cluster's processes, cgroups and folder when its standard input closes.

It is a process of its own, so that this also happens when the process that started the cluster is killed.
"""

import shutil
import sys
from pathlib import Path

from tests.support.real_nodes.cgroups import Cgroup

if __name__ == "__main__":
    folder, *cgroups = map(Path, sys.argv[1:])
    sys.stdin.read()
    Cgroup(tuple(cgroups)).remove()
    shutil.rmtree(folder)
