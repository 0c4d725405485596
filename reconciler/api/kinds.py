"""The list of the reconciler's kinds. These kinds exist only in git; the cluster has no CRDs for them."""

from reconciler.api.chip_policy import ChipPolicy
from reconciler.api.components import AscendOperator, ClusterD, DevicePlugin, NodeD, Volcano
from reconciler.api.fault_policy import FaultPolicy
from reconciler.api.helm_chart import HelmChart
from reconciler.api.maintenance_plan import MaintenancePlan
from reconciler.api.models import Declaration
from reconciler.api.node_pool import NodePool
from reconciler.api.npu_job import NPUJob

KINDS: dict[str, type[Declaration]] = {
    kind.__name__: kind
    for kind in (
        NodePool,
        NPUJob,
        FaultPolicy,
        ChipPolicy,
        MaintenancePlan,
        DevicePlugin,
        AscendOperator,
        ClusterD,
        NodeD,
        Volcano,
        HelmChart,
    )
}
