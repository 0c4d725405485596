"""MindCluster's components, and their names in the vendor's manifests."""

from typing import NamedTuple

from reconciler.ascend import flags
from reconciler.ascend.flags import Flag
from reconciler.ascend.releases import V7_3

PLUGIN_POD = {"name": "ascend-device-plugin-ds"}
DOCKER_RUNTIME = "ASCEND_DOCKER_RUNTIME"  # an environment variable of the Device Plugin's container
VOLCANO_CONTROLLER = "vc-controller-manager"
BASE_MANIFEST_RELEASE = V7_3  # the MindCluster release that our built-in base manifests are written for
DEFAULT_QUEUE = "default"  # Volcano creates this queue itself


class ComponentProgram(NamedTuple):
    """Describes one MindCluster component: the executable, the flags and the Kubernetes workload.

    The field `kind` is the reconciler's kind that installs the component.
    """

    kind: str
    binary: str
    flags: tuple[Flag, ...]
    namespace: str
    workload: str  # the name of its workload, or the prefix of the names of its workloads


DEVICE_PLUGIN = ComponentProgram(
    "DevicePlugin", "device-plugin", flags.DEVICE_PLUGIN, "kube-system", "ascend-device-plugin"
)
NODED = ComponentProgram("NodeD", "noded", flags.NODED, "mindx-dl", "noded")
VOLCANO = ComponentProgram("Volcano", "vc-scheduler", flags.VOLCANO, "volcano-system", "volcano-")
OPERATOR = ComponentProgram(
    "AscendOperator", "ascend-operator", flags.OPERATOR, "mindx-dl", "ascend-operator-manager"
)
CLUSTERD = ComponentProgram("ClusterD", "clusterd", flags.CLUSTERD, "mindx-dl", "clusterd")
PROGRAMS = {program.kind: program for program in (DEVICE_PLUGIN, NODED, VOLCANO, OPERATOR, CLUSTERD)}


def find_program(namespace: str, workload: str) -> ComponentProgram | None:
    """Return the MindCluster component that runs as the workload `workload` in `namespace`, or None."""
    for program in PROGRAMS.values():
        if program.namespace == namespace and workload.startswith(program.workload):
            return program
    return None
