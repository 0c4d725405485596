"""Applying returns its results as data, and leaves the plan as it was."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from reconciler.targets.combined_plan import CombinedApplier, CombinedPlanner
from reconciler.targets.selection import TargetOptions, loader_for
from reconciler.targets.sync_overrides import Overrides
from tests.support.objects import annotated, config_map, manifest


@asynccontextmanager
async def planned(repo):
    loader = loader_for(str(repo), None, None, None, None)
    desired = loader.load()
    async with TargetOptions(None, None).connect(loader, desired) as targets:
        yield targets, await CombinedPlanner(targets, desired.name, loader).plan(desired, Overrides())


def results(change_set):
    return {change.key.name: (change.action, change.result) for change in change_set.changes}


def test_applying_returns_the_results_and_does_not_modify_the_plan(cli, cluster, repo):
    repo.write("a.yaml", config_map("edited", key="1"), config_map("removed")).commit()
    cli("sync", repo).expect(0)
    repo.write("a.yaml", config_map("edited", key="2"), config_map("added")).commit()

    async def apply():
        async with planned(repo) as (targets, plan):
            before = plan.change_set()
            return before, await CombinedApplier(plan).run(targets, str), plan.change_set()

    before, applied, after = asyncio.run(apply())
    actions = {"added": "create", "edited": "update", "removed": "delete"}
    assert results(before) == {name: (action, "planned") for name, action in actions.items()}
    assert results(applied) == {name: (action, "done") for name, action in actions.items()}
    assert after == before


def test_the_results_can_be_read_during_a_wait_and_after_a_cancellation(cluster, repo):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    never_bound = manifest("v1", "PersistentVolumeClaim", "first", spec=spec)
    repo.write("a.yaml", never_bound, config_map("second", annotated(argo_sync_wave="1"))).commit()
    while_waiting = {}

    async def apply():
        async with planned(repo) as (targets, plan):
            applier = CombinedApplier(plan)

            def cancel_while_waiting():
                while_waiting.update(results(applier.change_set()))
                task.cancel()
                return ""

            task = asyncio.create_task(applier.run(targets, cancel_while_waiting))
            with pytest.raises(asyncio.CancelledError):
                await task
            return applier.change_set()

    assert results(asyncio.run(apply())) == {"first": ("create", "done"), "second": ("create", "skipped")}
    assert while_waiting == {"first": ("create", "done"), "second": ("create", "planned")}
    assert cluster.state("inventory-default")["history"][-1]["result"] == "unfinished"
