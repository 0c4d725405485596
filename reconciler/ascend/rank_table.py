"""Where the Operator puts a job's RankTable, and the other ConfigMaps that the cluster writes for a job."""

ROOT = "/user/mindx-dl/ranktable"  # fixed inside the Operator's container
VOLUME = "ranktable"  # a pod volume of this name asks for the file
MOUNT = "/user/serverid/devindex/config"
CONFIG_MAP = "rings-config-"
RESET_CONFIG_MAP = "reset-config-"
FAULT_CONFIG_MAP = "fault-config-"
SEED = {"hccl.json": '{"status":"initializing"}\n'}
SEEDS = {CONFIG_MAP: SEED, RESET_CONFIG_MAP: {"reset.json": SEED["hccl.json"]}}  # by the start of the name


def folder(namespace: str, job: str) -> str:
    return f"{namespace}.{job}"
