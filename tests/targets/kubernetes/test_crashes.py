"""`kill -9` at random points of a sync. The next sync, of any commit, has to converge."""

import os
import random
import signal
import subprocess
import sys

import pytest

from tests.support.objects import annotated, config_map, manifest

pytestmark = pytest.mark.system
# The real command, which is killed just before or just after the write of that number.
KILLED = """
import os, sys
from reconciler.cli.main import main
from reconciler.kube import config_map_format, inventory_shards
from reconciler.kube.client import Client

left, config_map_format.PART_BYTES, send = int(sys.argv.pop()), 300, Client._request
inventory_shards.MAX_ENTRIES_IN_HEAD = 3

def tick(counts):
    global left
    left -= counts
    if left < 0:
        os.kill(os.getpid(), 9)

async def request(self, method, path, *arguments, **options):
    dry_run = arguments and (arguments[0] or {}).get("dryRun")
    writes = method != "GET" and not dry_run and "leases" not in path
    tick(writes)
    try:
        return await send(self, method, path, *arguments, **options)
    finally:
        tick(writes)

Client._request = request
main()
"""
NAMES = [f"c{number}" for number in range(10)]


def draw(pick):
    """Objects that come and go, in waves, some of which have to be recreated for any change."""
    objects = {name: str(pick.randrange(2)) for name in pick.sample(NAMES, 6)} | {"always": "same"}
    bodies = [
        config_map(name, annotated(our_recreate="enabled", argo_sync_wave=str(len(name) % 2)), key=key)
        | {"immutable": name > "c6"}
        for name, key in objects.items()
    ]
    return objects, [*bodies, manifest("v1", "Secret", "token", stringData={"key": str(pick.random())})]


@pytest.mark.parametrize("seed", range(2))
def test_a_killed_sync_orphans_nothing_and_deletes_nothing_wrongly(cli, cluster, repo, seed):
    pick, kills = random.Random(seed), 0
    cluster.apply(
        config_map("theirs", {"labels": {"npu-reconciler.dev/name": "default"}}),
        config_map("always", key="same"),
    )
    uids = {name: cluster.get("configmap", name)["metadata"]["uid"] for name in ("theirs", "always")}
    for _ in range(int(os.environ.get("CRASH_ROUNDS", 4))):
        repo.write("a.yaml", *draw(pick)[1]).commit()
        killed = subprocess.run(
            [sys.executable, "-c", KILLED, "sync", str(repo), str(pick.randrange(36))], capture_output=True
        )
        assert killed.returncode in (0, -signal.SIGKILL), killed.stderr
        kills += bool(killed.returncode)
        cluster.delete("leases", namespace="reconciler-system")  # waiting out a dead holder has its own test

        objects, bodies = draw(pick)
        repo.write("a.yaml", *bodies).commit()
        cli("sync", repo).expect(0)
        assert {name: cluster.value(name) for name in cluster.names("configmaps")} == objects | {
            "theirs": "value"
        }
        assert {entry["name"] for entry in cluster.state("inventory-default")["entries"]} == {
            *objects,
            "token",
        }
        assert [
            part["metadata"]["name"]
            for part in cluster.items("configmaps", "reconciler-system")
            if part["metadata"]["name"].startswith("part-")
        ] == []
        assert {name: cluster.get("configmap", name)["metadata"]["uid"] for name in uids} == uids
        cli("plan", repo, "--full").expect(0)
    assert kills >= 2
