"""MindCluster's components, and the names that its manifests give them."""

from typing import NamedTuple

from reconciler.ascend import flags
from reconciler.ascend.flags import Flag

PLUGIN_POD = {"name": "ascend-device-plugin-ds"}
DOCKER_RUNTIME = "ASCEND_DOCKER_RUNTIME"  # on the plugin's container
VOLCANO_CONTROLLER = "vc-controller-manager"
OUR_RELEASE = (7, 3)  # of our own base manifests
DEFAULT_QUEUE = "default"  # Volcano makes it


class Program(NamedTuple):
    kind: str
    binary: str
    flags: tuple[Flag, ...]
    namespace: str
    workload: str  # its name, or how its names begin


DEVICE_PLUGIN, NODED, VOLCANO, OPERATOR, CLUSTERD = _ALL = (
    Program("DevicePlugin", "device-plugin", flags.DEVICE_PLUGIN, "kube-system", "ascend-device-plugin"),
    Program("NodeD", "noded", flags.NODED, "mindx-dl", "noded"),
    Program("Volcano", "vc-scheduler", flags.VOLCANO, "volcano-system", "volcano-"),
    Program("AscendOperator", "ascend-operator", flags.OPERATOR, "mindx-dl", "ascend-operator-manager"),
    Program("ClusterD", "clusterd", flags.CLUSTERD, "mindx-dl", "clusterd"),
)
PROGRAMS = {program.kind: program for program in _ALL}


def program_named(namespace: str, workload: str) -> Program | None:
    return next(
        (each for each in _ALL if each.namespace == namespace and workload.startswith(each.workload)), None
    )
