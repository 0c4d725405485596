"""The labels and annotations that MindCluster's components act on."""

RESOURCE_PREFIX = "huawei.com/"
VOLCANO = "volcano"

# On nodes.
ACCELERATOR = "accelerator"
ACCELERATOR_TYPE = "accelerator-type"
SERVER_USAGE = "server-usage"
WORKER = {"workerselector": "dls-worker-node"}

# On pods and workloads.
FAULT_SCHEDULING = "fault-scheduling"
RING_CONTROLLER = "ring-controller.atlas"
MIN_AVAILABLE = "huawei.com/schedule_minAvailable"
RECOVER_POLICY_PATH = "huawei.com/recover_policy_path"
# The devices really mounted. Under Volcano, `huawei.com/kltDev` can name other chips.
REAL_DEVICES = "huawei.com/AscendReal"

# Label, value, and the component that then recovers the pod itself.
SELF_RECOVERY = (
    ("process-recover-enable", "on", "ClusterD"),
    ("infer.huawei.com/ascend-infer-operator", "true", "the Infer Operator"),
)
