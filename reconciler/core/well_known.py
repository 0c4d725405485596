"""The names that we put on things in a cluster."""

GROUP = "npu-reconciler.dev"
API_VERSION = f"{GROUP}/v1alpha1"
STATE_NAMESPACE = "reconciler-system"
SEED_MANAGER = f"{GROUP}.seed"  # creates what the cluster then writes to

NAME_LABEL = f"{GROUP}/name"  # on every applied object: the name that syncs it
POOL_LABEL = f"{GROUP}/pool"  # on nodes
JOB_LABEL = f"{GROUP}/job"  # on an NPUJob's pods

FAULT_SCHEDULING = f"{GROUP}/fault-scheduling"  # on a workload: grace, force or off
PRUNE = f"{GROUP}/prune"  # enabled or disabled
RECREATE = f"{GROUP}/recreate"  # enabled or disabled
INIT_PARAMS = f"{GROUP}/init-params"  # on the scheduler's pods: what it reads only when it starts
IGNORE = f"{GROUP}/ignore"  # JSON pointers to the fields that are set only when the object is made
HOOK_RUN = f"{GROUP}/hook-run"  # on a hook: the sync that it is for
ALLOW = f"{GROUP}/allow"  # rules to waive

ISOLATED_TAINT = f"{GROUP}/isolated"
MAINTENANCE_TAINT = f"{GROUP}/maintenance"


def field_manager(name: str) -> str:
    """Permanent: a new manager name would strand every field that the old one owns."""
    return f"{GROUP}/{name}"
