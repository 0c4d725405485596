"""Leader election, against a real API server."""

import asyncio
import time

import pytest

from reconciler.core.concurrency import in_thread
from reconciler.core.resources import CONFIG_MAPS
from reconciler.kube.client import Client
from reconciler.kube.lease import Lease, LeaseTimings, LockHeld, LockLost
from tests.support.waiting import until

QUICK = LeaseTimings(duration=3, renew_deadline=2, retry=0.2)


def on(cluster, scenario):
    async def connected():
        async with Client.connect(str(cluster.home.kubeconfig)) as client, asyncio.timeout(60):
            await scenario(client)

    asyncio.run(connected())


def test_a_live_holder_is_refused_and_a_released_lease_is_free(cluster):
    async def scenario(client):
        async with Lease(client, "test", LeaseTimings(retry=0.2)).held():
            with pytest.raises(LockHeld) as refusal:
                async with Lease(client, "test", QUICK).held():
                    pass
            assert refusal.value.holder == cluster.holder("test")
        async with Lease(client, "test", QUICK).held():
            assert cluster.holder("test") != refusal.value.holder

    on(cluster, scenario)
    assert cluster.get("lease", "test", "reconciler-system")["spec"]["leaseTransitions"] == 1


def test_losing_the_lease_cancels_the_work_and_leaves_the_new_holder(cluster):
    async def scenario(client):
        async with Lease(client, "test", QUICK).held():
            cluster.patch("lease", "test", {"spec": {"holderIdentity": "usurper"}}, "reconciler-system")
            await asyncio.Event().wait()

    with pytest.raises(LockLost):
        on(cluster, scenario)
    assert cluster.holder("test") == "usurper"


def test_a_holder_that_was_paused_past_its_deadline_cannot_write(cluster):
    async def scenario(client):
        async with Lease(client, "test", QUICK).held() as writer:
            time.sleep(QUICK.renew_deadline)  # noqa: ASYNC251 - the pause is what is tested
            await writer.create(CONFIG_MAPS, {"metadata": {"namespace": cluster.namespace, "name": "late"}})

    with pytest.raises(LockLost):
        on(cluster, scenario)
    assert cluster.names("configmaps") == set()


def test_a_note_that_is_not_unicode_is_published_and_a_crash_ends_the_leadership(cluster):
    async def scenario(client):
        async with (lease := Lease(client, "test", QUICK)).held():
            lease.note = "caf\udce9.yaml"
            await in_thread(
                lambda: until(lambda: "caf" in str(cluster.get("lease", "test", "reconciler-system")))
            )
            lease.progress = object()
            await asyncio.Event().wait()

    with pytest.raises(LockLost):
        on(cluster, scenario)
