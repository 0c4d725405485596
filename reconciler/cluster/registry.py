"""The list of health sources that the reconciler supports.

The list determines which objects are watched, which RBAC rules are installed, and what `status` shows.
"""

from reconciler.cluster.health_source import HealthSource
from reconciler.cluster.health_sources.clusterd import CLUSTERD
from reconciler.cluster.health_sources.device_plugin import DEVICE_PLUGIN
from reconciler.cluster.health_sources.hami import HAMI
from reconciler.cluster.health_sources.huawei_cloud import HUAWEI_CLOUD
from reconciler.cluster.health_sources.kubelet import KUBELET
from reconciler.cluster.health_sources.node_conditions import NODE_CONDITIONS
from reconciler.cluster.health_sources.noded import NODED

HEALTH_SOURCES: tuple[HealthSource, ...] = (
    KUBELET,
    NODED,
    CLUSTERD,
    DEVICE_PLUGIN,
    HAMI,
    HUAWEI_CLOUD,
    NODE_CONDITIONS,
)
