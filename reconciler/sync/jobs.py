"""What a job needs besides an apply: its old self gone, and its ConfigMaps as they begin."""

import logging
from collections.abc import Sequence

from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import CONFIG_MAPS
from reconciler.spec import marks, seeds
from reconciler.spec.objects import ACJOB, VCJOB, Json
from reconciler.sync.dry_run import Step
from reconciler.sync.waiting import Patience

log = logging.getLogger(__name__)


async def clear(client: Client, step: Step, patience: Patience) -> bool:
    """Deletes a job that is to be made again. Its pods go first: the new ones take their names and chips."""
    resource, key, change = step.resource, step.key, step.change
    assert resource
    assert change
    assert step.uid

    async def gone() -> bool:
        return await client.get(resource, key.namespace, key.name) is None

    await client.delete(resource, key.namespace, key.name, step.uid, last=True)
    log.info("waiting for the pods of %s to end", key)
    if when := await patience.until(gone):
        change.result = "skipped"
        change.reason = f"it is deleted, and had not gone {when}; the next sync makes it again"
    return not when


async def sow(client: Client, new: Step, steps: Sequence[Step]) -> None:
    """Under another manager's name, so that our applies neither revert the data nor remove it."""
    if new.seed is not None:
        try:
            await client.create(CONFIG_MAPS, _seeded(new), manager=marks.SEED_MANAGER)
        except ApiError as refusal:
            if refusal.reason != "AlreadyExists":
                raise
    if new.key.group_kind in (VCJOB, ACJOB):  # or its pods would start on the last job's RankTable
        for step in (
            each for each in steps if each.seed is not None and each.key.namespace == new.key.namespace
        ):
            if seeds.job_of(step.key, {new.key}) == new.key.name:
                await client.merge(CONFIG_MAPS, _seeded(step), manager=marks.SEED_MANAGER)


def _seeded(step: Step) -> Json:
    return {"metadata": {"namespace": step.key.namespace, "name": step.key.name}, "data": step.seed}
