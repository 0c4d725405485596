"""The `explain` command: shows why fault handling did or did not act on a pod, a workload or a node."""

import time
from dataclasses import replace

from reconciler.commands.hold import other_schedulers
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.remediation.decision import decide
from reconciler.remediation.explanation import Explanation, explain
from reconciler.remediation.observer import Observer
from reconciler.state.ledger import Ledger
from reconciler.targets.connected_targets import ConnectedTargets, reporting_outage
from reconciler.targets.other_scheduler import OtherScheduler


async def read_explanation(
    targets: ConnectedTargets, target: str, namespace: str | None
) -> tuple[Explanation, list[Finding]]:
    """Explain a node, a workload, a pod or another scheduler's job, and return the errors of other targets.

    A node that several targets have gets one explanation, with a part from each.
    """
    schedulers = other_schedulers(targets)
    if targets.client is None:
        return await schedulers[0][1].explain(target), []
    try:
        explanation = await _explain_in_kubernetes(targets.client, target, namespace)
    except Failure as unknown:
        if unknown.finding.rule != "usage":
            raise
        for _, scheduler in schedulers:
            if found := await _explain_if_known(scheduler, target):
                return found, []
        raise
    findings: list[Finding] = []
    for connection, scheduler in schedulers if explanation.target.startswith("node/") else ():
        async with reporting_outage(connection, "the node's state on {target} is unknown: {cause}", findings):
            if other := await _explain_if_known(scheduler, explanation.target):
                state, chains = f"{explanation.state}; {other.state}", [*explanation.chains, *other.chains]
                explanation = replace(explanation, state=state, chains=chains)
    return explanation, findings


async def _explain_if_known(scheduler: OtherScheduler, target: str) -> Explanation | None:
    try:
        return await scheduler.explain(target)
    except Failure as failure:
        if failure.finding.rule != "usage":
            raise
        return None


async def _explain_in_kubernetes(client: Client, target: str, namespace: str | None) -> Explanation:
    """Read the cluster and the ledger, and explain what fault handling decides for `target`.

    Here, `target` is the name of a pod, a workload or a node.
    """
    observer = Observer(client)
    await observer.load()
    cluster = observer.cluster()
    ledger = await store.ledger_document().read(client) or Ledger()
    return explain(cluster, decide(cluster, ledger, time.time()), target, namespace)
