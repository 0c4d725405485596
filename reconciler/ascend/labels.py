"""The labels and annotations that MindCluster's components act on."""

RESOURCE_PREFIX = "huawei.com/"
VOLCANO = "volcano"

# On nodes.
ACCELERATOR = "accelerator"
ACCELERATOR_TYPE = "accelerator-type"
SERVER_USAGE = "server-usage"
WORKER = {"workerselector": "dls-worker-node"}
DUO_CARD = {"infer-card-type": "card-300i-duo"}  # set by the plugin
CHIP_INVENTORY = "baseDeviceInfos"  # an annotation
RECOVER_SUFFIXES = ("-Recover", "-NetworkRecover")  # after the resource's name, with -autoStowing=false

# On pods and workloads.
FAULT_SCHEDULING = "fault-scheduling"
RING_CONTROLLER = "ring-controller.atlas"
MIN_AVAILABLE = "huawei.com/schedule_minAvailable"
RECOVER_POLICY_PATH = "huawei.com/recover_policy_path"
# The devices really mounted. Under Volcano, `huawei.com/kltDev` can name other chips.
REAL_DEVICES = "huawei.com/AscendReal"
CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-910-configuration"
POD_GROUP = "scheduling.k8s.io/group-name"
RETRY_TIMES = "fault-retry-times"
ACJOB_VERSION = "version"  # how many restarts its job had had when the pod was made
SEPARATE_POD = {"fault-type": "Separate"}  # ClusterD's verdict on a combination of faults

# Label, value, and the component that then recovers the pod itself.
SELF_RECOVERY = (
    ("process-recover-enable", "on", "ClusterD"),
    ("infer.huawei.com/ascend-infer-operator", "true", "the Infer Operator"),
)
