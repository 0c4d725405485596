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
    [running] = cluster.until_running(1)
    pod, [neighbour, chip] = running.name, running.chips
    number = int(chip.removeprefix("Ascend910-"))
    cli("sandbox", "fault", "npu-1", chip, "--dir", cluster.home.root).expect(0)

    until(lambda: "planned" in cli("status").out)  # once ClusterD has passed it on
    text = [" ".join(row.split()) for row in cli("status").expect(0).out.splitlines()]
    assert text[0].startswith(f"default: 1 object, synced {commit[:7]}")
    cells = ({neighbour: "chat", chip: "✗chat"}.get(f"Ascend910-{index}", "·") for index in range(8))
    assert f"npu-1 a2 {' '.join(cells)}" in text
    assert "npu-2 a2 ? ? ? ? ? ? ? ? not monitored" in text
    assert f"✗ npu-1 {chip}: SeparateNPU 80E3A201" in text

    status = cli.json("status").expect(0).json
    assert [
        (application["name"], application["revision"], application["leader"])
        for application in status["names"]
    ] == [("default", commit, None)]
    assert [node["health"] for node in status["nodes"]] == ["monitored", "not monitored"]
    assert status["nodes"][0]["chips"][number] == {
        "name": chip,
        "state": "unhealthy",
        "fault": {"level": "SeparateNPU", "codes": ["80E3A201"]},
        "pods": [{"namespace": cluster.namespace, "name": pod}],
    }
    assert [(move["pod"], move["state"]) for move in status["moves"]] == [(pod, "planned")]
    assert "did you mean default?" in cli("status", "--name", "defalt").expect(2).err
