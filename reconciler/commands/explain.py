"""The `explain` command: shows why fault handling did or did not act on a pod, a workload or a node."""

import time

from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.remediation.decision import decide
from reconciler.remediation.explanation import Explanation, explain
from reconciler.remediation.observer import Observer
from reconciler.state.ledger import Ledger


async def read_explanation(client: Client, target: str, namespace: str | None) -> Explanation:
    """Read the cluster and the ledger, and explain what fault handling decides for `target`.

    Here, `target` is the name of a pod, a workload or a node.
    """
    observer = Observer(client)
    await observer.load()
    cluster = observer.cluster()
    ledger = await store.ledger_document().read(client) or Ledger()
    return explain(cluster, decide(cluster, ledger, time.time()), target, namespace)
