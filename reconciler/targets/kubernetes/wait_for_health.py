"""Waits for Kubernetes objects to become healthy."""

from collections.abc import Iterable

from reconciler.core.objects import Key
from reconciler.kube.client import Client
from reconciler.targets.kubernetes.health_reader import read_health
from reconciler.targets.waits import Waiter, WaitError
from reconciler.workloads.health import ObjectHealth


async def wait_until_healthy(
    client: Client, application: str, objects: Iterable[tuple[str, Key]], waiter: Waiter
) -> None:
    """Wait until all `objects`, which are pairs of an apiVersion and a key, are healthy.

    Raise `WaitError` if an object fails or the time runs out.
    """
    pending = list(objects)
    unsettled: list[ObjectHealth] = []

    async def is_finished() -> bool:
        nonlocal pending, unsettled
        found = await read_health(client, application, pending)
        unsettled = [item for item in found if not item.health.is_settled]
        pending = [(item.api_version, item.key) for item in unsettled]
        return not unsettled or any(item.health.state == "failed" for item in unsettled)

    if not pending:
        return
    more = f" and {len(pending) - 1} more" if len(pending) > 1 else ""
    when = await waiter.until(is_finished, f"{pending[0][1]}{more} to be healthy")
    if failed := next((item for item in unsettled if item.health.state == "failed"), None):
        raise WaitError(failed.key, f"has failed: {failed.health.reason}", failed=True)
    if unsettled:
        raise WaitError(unsettled[0].key, f"was not ready {when}: {unsettled[0].health.reason}")
