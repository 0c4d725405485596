"""The labels and annotations that MindCluster's components act on."""

RESOURCE_PREFIX = "huawei.com/"
VOLCANO = "volcano"

# On nodes.
ACCELERATOR = "accelerator"
ACCELERATOR_TYPE = "accelerator-type"
SERVER_USAGE = "server-usage"
MANAGEMENT = {"masterselector": "dls-master-node"}
SERVER_TYPE = "servertype"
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
POD_RESCHEDULING = "pod-rescheduling"
SCHEDULE_POLICY = "huawei.com/schedule_policy"
SP_BLOCK = "sp-block"
STRATEGY_310 = "npu-310-strategy"
DUO, DISTRIBUTED = "duo", "distributed"
VNPU_LEVEL, VNPU_DVPP = "vnpu-level", "vnpu-dvpp"
DEPLOY_NAME = "deploy-name"
FRAMEWORK = "framework"
SCALING_RULE, SCALING_GROUP, JOB_ID = "mind-cluster/scaling-rule", "mind-cluster/group-name", "jobID"
ACJOB_VERSION = "version"  # how many restarts its job had had when the pod was made
VCJOB_VERSION = "volcano.sh/job-version"
SEPARATE_POD = {"fault-type": "Separate"}  # ClusterD's verdict on a combination of faults

# Label, value, and the component that then recovers the pod itself.
SELF_RECOVERY = (
    ("process-recover-enable", "on", "ClusterD"),
    ("infer.huawei.com/ascend-infer-operator", "true", "the Infer Operator"),
)

# A job's PodGroup copies these when it is made, and never again.
SCHEDULING_LABELS = frozenset(
    {
        FAULT_SCHEDULING,
        RING_CONTROLLER,
        RETRY_TIMES,
        POD_RESCHEDULING,
        STRATEGY_310,
        DUO,
        DISTRIBUTED,
        VNPU_LEVEL,
        VNPU_DVPP,
        FRAMEWORK,
        SCALING_RULE,
        SCALING_GROUP,
        JOB_ID,
        SELF_RECOVERY[0][0],
        "subHealthyStrategy",
        "elastic-scheduling",
        "tor-affinity",
    }
)
SCHEDULING_ANNOTATIONS = frozenset(
    {
        MIN_AVAILABLE,
        RECOVER_POLICY_PATH,
        SCHEDULE_POLICY,
        SP_BLOCK,
        "sp-fit",
        "recover-strategy",
        "wait-reschedule-timeout",
    }
)

# On the ConfigMaps that the components write.
REPORT_LABELS = frozenset({"mx-consumer-cim", "mx-consumer-volcano"})

# In pods.
VISIBLE_DEVICES = "ASCEND_VISIBLE_DEVICES"
NPU_CORE = RESOURCE_PREFIX + "npu-core"
ACJOB_CONTAINER, ACJOB_WORKER = "ascend", "Worker"
ACJOB_LEADERS = {"pytorch": "Master", "mindspore": "Scheduler", "tensorflow": "Chief"}
MOST_REPLICAS = 20_000
