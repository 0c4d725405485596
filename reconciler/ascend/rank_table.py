"""The paths and ConfigMap names that MindCluster uses for a job's RankTable and other per-job data.

A RankTable is the file that lists the chips of a distributed job.
"""

ROOT = "/user/mindx-dl/ranktable"  # fixed inside the Operator's container
VOLUME = "ranktable"  # the Operator writes the file if the pod has a volume with this name
MOUNT = "/user/serverid/devindex/config"

# The name of each ConfigMap is one of these prefixes plus the job's name.
CONFIG_MAP = "rings-config-"
RESET_CONFIG_MAP = "reset-config-"
FAULT_CONFIG_MAP = "fault-config-"

# The data that these ConfigMaps are created with.
INITIAL_DATA = {"hccl.json": '{"status":"initializing"}\n'}
INITIAL_DATA_BY_PREFIX = {
    CONFIG_MAP: INITIAL_DATA,
    RESET_CONFIG_MAP: {"reset.json": INITIAL_DATA["hccl.json"]},
}  # by name prefix


def job_folder(namespace: str, job: str) -> str:
    """Return the name of the folder under `ROOT` that contains a job's RankTable."""
    return f"{namespace}.{job}"
