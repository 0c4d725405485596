"""`status`, as text and as JSON."""

from tests.support.objects import job, pool
from tests.support.waiting import until


def test_status_shows_applications_chips_and_moves(cli, cluster, repo):
    assert "Nothing has been synced" in cli("status").expect(0).out
    cluster.add_simulated_nodes("npu-1")
    cluster.add_bare_node("npu-2")
    cluster.kubectl("cordon", "npu-2")
    commit = repo.write("a.yaml", pool(), job(chips=2, faultScheduling="grace")).commit()
    cli("sync", repo).expect(0)
    pod = cluster.until_running(1)[0].name
    cli("sandbox", "fault", "npu-1", "1", "--dir", cluster.home.root).expect(0)

    until(lambda: "planned" in cli("status").out)  # once ClusterD has passed it on
    text = [" ".join(row.split()) for row in cli("status").expect(0).out.splitlines()]
    assert text[0].startswith(f"default: 1 object, synced {commit[:7]}")
    assert "npu-1 a2 chat ✗chat · · · · · ·" in text
    assert "npu-2 a2 ? ? ? ? ? ? ? ? not monitored" in text
    assert "✗ npu-1 Ascend910-1: SeparateNPU 80E3A201" in text

    status = cli.json("status").expect(0).json
    assert [
        (application["name"], application["revision"], application["leader"])
        for application in status["names"]
    ] == [("default", commit, None)]
    assert [node["health"] for node in status["nodes"]] == ["monitored", "not monitored"]
    assert status["nodes"][0]["chips"][1] == {
        "name": "Ascend910-1",
        "state": "unhealthy",
        "fault": {"level": "SeparateNPU", "codes": ["80E3A201"]},
        "pods": [{"namespace": cluster.namespace, "name": pod}],
    }
    assert [(move["pod"], move["state"]) for move in status["moves"]] == [(pod, "planned")]
    assert "did you mean default?" in cli("status", "--name", "defalt").expect(2).err
