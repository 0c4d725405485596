"""The locations of a job's RankTable, and the ConfigMaps that the cluster writes for a job."""

ROOT = "/user/mindx-dl/ranktable"  # fixed inside the Operator's container
VOLUME = "ranktable"  # the Operator writes the file if the pod has a volume with this name
MOUNT = "/user/serverid/devindex/config"

# The name of each ConfigMap is one of these prefixes plus the job's name.
CONFIG_MAP = "rings-config-"
RESET_CONFIG_MAP = "reset-config-"
FAULT_CONFIG_MAP = "fault-config-"

# The data that these ConfigMaps are created with.
SEED = {"hccl.json": '{"status":"initializing"}\n'}
SEEDS = {CONFIG_MAP: SEED, RESET_CONFIG_MAP: {"reset.json": SEED["hccl.json"]}}  # by name prefix


def folder(namespace: str, job: str) -> str:
    """Return the name of the folder under `ROOT` that contains a job's RankTable."""
    return f"{namespace}.{job}"
