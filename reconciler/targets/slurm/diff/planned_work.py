"""Finds the MaintenancePlans and burn-in tests that cannot run, because their nodes are only in Slurm."""

from collections.abc import Collection, Iterator, Mapping

from reconciler.api.chip_policy import ChipPolicy
from reconciler.api.maintenance_plan import MaintenancePlan
from reconciler.core.findings import Finding, error, warning
from reconciler.core.objects import Key
from reconciler.desired.model import Desired
from reconciler.targets.slurm.formats import hostlist
from reconciler.targets.slurm.live_state import ControllerState

_RULE = "needs-kubernetes"
_CONNECT = "if the nodes are in Kubernetes too, set `kubernetes: true` in your Slurm settings file (--slurm)"
_ALTERNATIVE = "list them under `maintenance` in their NodePool, and run `reconciler sync --wait`"


def errors_without_kubernetes(desired: Desired) -> Iterator[Finding]:
    """Yield an error for each declaration that runs Jobs, for a sync that has no Kubernetes."""
    for key, policy in desired.policies.items():
        document = desired.declared_in[key]
        if isinstance(policy, MaintenancePlan):
            message = (
                f"{key} runs its steps and checks through Kubernetes, but only Slurm is synced; {_CONNECT}; "
                f"otherwise remove the plan, and to drain nodes, {_ALTERNATIVE}"
            )
            yield error(_RULE, message, document.source)
        elif isinstance(policy, ChipPolicy) and policy.spec.burn_in:
            message = (
                f"the burnIn of {key} runs as a Kubernetes Job, but only Slurm is synced; {_CONNECT}; "
                "otherwise remove burnIn"
            )
            yield error(_RULE, message, document.at("spec", "burnIn"))


def nodes_of_plans(desired: Desired, controller: ControllerState) -> dict[Key, list[str]]:
    """Return the nodes of each MaintenancePlan that Slurm has."""
    return {
        key: [node for node in plan.spec.node_names(desired.pools) if node in controller.nodes]
        for key, plan in desired.policies.items()
        if isinstance(plan, MaintenancePlan)
    }


def missing_node_findings(
    desired: Desired, slurm_nodes: Mapping[Key, list[str]], kubernetes_nodes: Collection[str]
) -> Iterator[Finding]:
    """Yield a finding for each plan with nodes that are only in Slurm.

    It is only a warning if the plan has other nodes, because a step may remove its Node for a while.
    """
    for key, nodes in slurm_nodes.items():
        plan = desired.policies[key]
        assert isinstance(plan, MaintenancePlan)
        if missing := [node for node in nodes if node not in kubernetes_nodes]:
            can_run = any(node in kubernetes_nodes for node in plan.spec.node_names(desired.pools))
            message = (
                f"{key} cannot maintain the nodes that are in Slurm and not in Kubernetes, where its steps "
                f"run: {hostlist.compress(missing)}; take them out of the plan, "
                f"and to drain them, {_ALTERNATIVE}"
            )
            source = desired.declared_in[key].at("spec", "pools" if plan.spec.pools else "nodes")
            yield (warning if can_run else error)(_RULE, message, source)
