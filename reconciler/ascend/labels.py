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
DUO_CARD = {"infer-card-type": "card-300i-duo"}  # set by the Device Plugin
CHIP_INVENTORY = "baseDeviceInfos"  # an annotation that lists the node's chips
# With -autoStowing=false, the Device Plugin sets labels that are the resource name plus these suffixes.
RECOVER_SUFFIXES = ("-Recover", "-NetworkRecover")

# On pods and workloads.
FAULT_SCHEDULING = "fault-scheduling"
RING_CONTROLLER = "ring-controller.atlas"
MIN_AVAILABLE = "huawei.com/schedule_minAvailable"
MIN_MEMBER = "scheduling.volcano.sh/group-min-member"  # upstream Volcano's size of a gang; by default 1
RECOVER_POLICY_PATH = "huawei.com/recover_policy_path"
# The devices that are really mounted in the pod. Under Volcano, `huawei.com/kltDev` can name other chips.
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
PREDICATE_TIME = "predicate-time"  # when Volcano chose the pod's chips, in nanoseconds
ACJOB_VERSION = "version"  # the job's restart count at the time when the pod was created
VCJOB_VERSION = "volcano.sh/job-version"
SEPARATE_POD = {"fault-type": "Separate"}  # ClusterD sets this on a pod because of a combination of faults

# Each row is a label, its value, and the component that recovers a pod with that label by itself.
SELF_RECOVERY = (
    ("process-recover-enable", "on", "ClusterD"),
    (FAULT_SCHEDULING, "external-force", "the Infer Operator"),
    (FAULT_SCHEDULING, "external-grace", "the Infer Operator"),
)
INFER_OPERATOR = "infer.huawei.com/ascend-infer-operator"  # "true" on the pods that it runs

# A job's PodGroup copies these labels and annotations when it is created, and ignores later changes.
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
        "ra-block",
        "huawei.com/affinity-config",
        "recover-strategy",
        "wait-reschedule-timeout",
    }
)

# On the ConfigMaps that the components write.
REPORT_LABELS = frozenset({"mx-consumer-cim", "mx-consumer-volcano"})

# In pod specs and job specs.
VISIBLE_DEVICES = "ASCEND_VISIBLE_DEVICES"
NPU_CORE = RESOURCE_PREFIX + "npu-core"
ACJOB_CONTAINER, ACJOB_WORKER = "ascend", "Worker"
ACJOB_LEADERS = {"pytorch": "Master", "mindspore": "Scheduler", "tensorflow": "Chief"}
MAX_REPLICAS = 20_000
