"""The sync loop frees a revision before it plans the next one, so that the plan can reuse the memory."""

import asyncio
import gc
import weakref

from reconciler.daemon.sync_loop import SyncLoop
from reconciler.desired.loader import Loader
from reconciler.desired.source.repository import Repository, SourceOptions
from reconciler.targets.selection import TargetOptions
from reconciler.targets.sync_overrides import Overrides
from tests.support.objects import config_map


def test_a_replaced_revision_is_not_kept_during_the_next_sync(cluster, repo):
    repo.write("a.yaml", config_map("a")).commit()
    loader = Loader(Repository(SourceOptions(repo.url)))
    old = weakref.ref(loader.load())

    async def is_kept_while_planning():
        is_kept, attempted = asyncio.Queue(), asyncio.Event()

        def on_plan(plan):
            if plan.desired is not old():
                gc.collect()
                is_kept.put_nowait(old() is not None)

        async with TargetOptions(str(cluster.home.kubeconfig), None).connect() as targets:
            loop = SyncLoop(targets, loader, "default", Overrides(), 60, lambda _: attempted.set(), on_plan)
            running = asyncio.create_task(loop.run())
            try:
                async with asyncio.timeout(60):
                    await attempted.wait()
                    repo.write("a.yaml", config_map("b")).commit()
                    loop.read_now()
                    return await is_kept.get()
            finally:
                running.cancel()
                await asyncio.gather(running, return_exceptions=True)

    assert not asyncio.run(is_kept_while_planning())
