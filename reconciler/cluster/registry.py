"""The health sources that the program knows. Informers, RBAC and `status` follow from this list."""

from reconciler.cluster.health_source import HealthSource
from reconciler.cluster.health_sources.clusterd import CLUSTERD
from reconciler.cluster.health_sources.device_plugin import DEVICE_PLUGIN
from reconciler.cluster.health_sources.kubelet import KUBELET
from reconciler.cluster.health_sources.noded import NODED

HEALTH_SOURCES: tuple[HealthSource, ...] = (
    KUBELET,
    NODED,
    CLUSTERD,
    DEVICE_PLUGIN,
)
