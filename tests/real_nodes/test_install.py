"""The Deployment that `install` prints, as real pods from the Dockerfile's image."""

from tests.support.objects import chart, config_map, helm_chart, kustomization
from tests.support.real_nodes.fleet import NODES
from tests.support.real_nodes.installation import NAMESPACE
from tests.support.waiting import until


def test_the_pods_sync_manifests_overlays_and_charts_on_a_read_only_file_system(fleet, reconciler):
    repo, cluster = reconciler.repo, fleet.cluster
    earlier = reconciler.log()
    repo.write("plain.yaml", config_map("plain"))
    repo.write("overlay/kustomization.yaml", kustomization("map.yaml", namePrefix="kustomized-"))
    repo.write("overlay/map.yaml", config_map("map"))
    repo.write("chart/Chart.yaml", chart("app"))
    repo.write("chart/templates/map.yaml", config_map("{{ .Release.Name }}-map"))
    repo.write("release.yaml", helm_chart("helmed", chart="chart"))
    reconciler.wait_for_log(f"synced {repo.commit()[:7]}")

    assert cluster.names("configmaps") == {"plain", "kustomized-map", "helmed-map"}
    assert {record["level"] for record in reconciler.log() if record not in earlier} == {"info"}
    assert len({pod["spec"]["nodeName"] for pod in reconciler.pods()}) == 2
    # ssh refuses to start for a user that is not in /etc/passwd.
    settings = cluster.kubectl(
        "-n", NAMESPACE, "exec", "deploy/npu-reconciler", "--", "ssh", "-G", "example.com"
    )
    assert "user reconciler" in settings.splitlines()


def test_a_deleted_leader_is_replaced_even_while_every_node_has_our_taint(fleet, reconciler, cli):
    """Only a running reconciler lifts the taint, so its own pods must not wait for that."""
    for node in NODES:
        cli("hold", node, "0").expect(0)
    try:
        until(lambda: all(map(fleet.is_isolated, NODES)))
        name = until(reconciler.leader)["metadata"]["name"]
        fleet.cluster.kubectl("-n", NAMESPACE, "delete", "pod", name)
        assert name not in (fleet.cluster.holder("remediation") or "")  # it has released its Lease
        reconciler.wait_until_ready()
        until(reconciler.leader)
    finally:
        for node in NODES:
            cli("release", node, "0").expect(0)
