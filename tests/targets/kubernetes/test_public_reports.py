"""Scenarios from the public trackers of Argo CD, Flux, Helm and Kubernetes."""

import base64
import secrets

import pytest
import trustme

from tests.support.admission import denying
from tests.support.objects import annotated, batch_job, config_map, crd, manifest, pod_template, replicated
from tests.support.syncing import sync
from tests.support.waiting import until

pytestmark = pytest.mark.system


def assert_in_sync(cli, cluster, repo):
    with cluster.audited() as requests:
        cli("sync", repo, "--full").expect(0)
    assert requests.object_writes == []


def uid(body):
    return body["metadata"]["uid"]


def claim(metadata=None, size="1Gi", **spec):
    spec |= {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return manifest("v1", "PersistentVolumeClaim", "data", metadata, spec={"storageClassName": "", **spec})


@pytest.fixture
def volume(cluster):
    """The manifest of a PersistentVolume that is reserved for the claim `data`."""
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "2Gi"},
        "hostPath": {"path": "/data"},
        "claimRef": {"namespace": cluster.namespace, "name": "data"},
    }
    yield manifest("v1", "PersistentVolume", cluster.namespace, spec=spec)
    cluster.delete("pv", cluster.namespace)


def until_available(cluster):
    """Wait for the volume, because a claim that is created before that is bound only after 15 s."""
    until(lambda: cluster.get("pv", cluster.namespace)["status"]["phase"] == "Available")


def until_bound(cluster):
    until(lambda: cluster.get("pvc", "data")["status"]["phase"] == "Bound")
    return cluster.get("pvc", "data")


@pytest.fixture
def group(cluster):
    """An API group for the CRD of this test."""
    name = f"x{secrets.token_hex(4)}.example.com"
    yield name
    cluster.delete("crd", f"mice.{name}")


def crd_with_versions(group, *versions):
    """Return a CRD that serves all the versions, and stores the last one."""
    body = crd(group)
    [template] = body["spec"]["versions"]
    body["spec"]["versions"] = [
        template | {"name": name, "storage": name == versions[-1]} for name in versions
    ]
    return body


def test_a_reserved_volume_stays_bound_and_in_sync(cli, cluster, repo, volume):
    """See argoproj/argo-cd#16058."""
    sync(cli, repo, volume)
    until_available(cluster)
    sync(cli, repo, volume, claim())
    bound = until_bound(cluster)
    assert_in_sync(cli, cluster, repo)
    volume["metadata"]["labels"] = {"tier": "fast"}
    sync(cli, repo, volume, claim())
    assert cluster.get("pv", cluster.namespace)["spec"]["claimRef"].get("uid") == uid(bound)


def test_an_object_is_pruned_although_an_operator_added_an_owner(cli, cluster, repo):
    """See argoproj/argo-cd#4764."""
    sync(cli, repo, config_map("parent"), config_map("child"))
    parent = cluster.get("configmap", "parent")
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": uid(parent)}
    cluster.patch("configmap", "child", {"metadata": {"ownerReferences": [owner]}}, manager="an-operator")
    assert_in_sync(cli, cluster, repo)
    sync(cli, repo, config_map("parent"))
    assert cluster.names("configmaps") == {"parent"}


def test_a_hooks_service_account_stays_until_the_later_hooks_have_run(cli, cluster, repo):
    """See argoproj/argo-cd#4384."""

    def hook(weight):
        return annotated(
            helm_hook="pre-install", helm_hook_weight=weight, helm_hook_delete_policy="hook-succeeded"
        )

    account = manifest("v1", "ServiceAccount", "setup", hook("-5"))
    job = batch_job("setup", hook("0"), 1, pod_template(0, serviceAccountName="setup"))
    with cluster.ending_pods():
        sync(cli, repo, account, job, config_map("a"))
    assert cluster.value() == "value"
    assert cluster.get("serviceaccount", "setup") is None


def test_a_claim_that_is_a_hook_keeps_its_data_in_the_next_sync(cli, cluster, repo, volume):
    """See argoproj/argo-cd#3837."""
    cluster.apply(volume)
    until_available(cluster)
    hook = claim(annotated(argo_hook="PreSync"))
    sync(cli, repo, hook, config_map("a"))
    before = until_bound(cluster)
    sync(cli, repo, hook, config_map("a", key="2"))
    assert (uid(cluster.get("pvc", "data")), cluster.value()) == (uid(before), "2")


def test_a_denied_deletion_is_retried_after_later_commits(cli, cluster, repo):
    """See fluxcd/kustomize-controller#1664."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["configmaps"]}
    constraints = {
        "resourceRules": [rule | {"resourceNames": ["locked"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
    }

    def is_denied():
        path = cluster.api.path("configmap", cluster.namespace, "locked")
        return cluster.api.send("DELETE", f"{path}?dryRun=All").status != 200

    # More than are deleted at one time, so that some deletions start only after the denial.
    free = [config_map(f"free-{number}") for number in range(40)]
    sync(cli, repo, config_map("a"), config_map("locked"), *free)
    with denying(cluster, constraints, is_denied):
        for value in ("2", "3"):
            refused = sync(cli, repo, config_map("a", key=value), flags=["--allow-mass-prune"], code=2)
            assert ("delete", "ConfigMap", "locked", "failed") in refused.changes
            assert (cluster.value(), cluster.names("configmaps")) == (value, {"a", "locked"})
    cli("sync", repo).expect(0)
    assert cluster.names("configmaps") == {"a"}


def test_a_stateful_set_is_recreated_for_a_new_claim_template_and_keeps_its_claims(cli, cluster, repo):
    """See fluxcd/flux2#2328."""

    def database(version):
        template = {"metadata": {"name": "data", "labels": {"version": version}}, "spec": claim()["spec"]}
        metadata = annotated(flux_force="enabled")
        return replicated("StatefulSet", "db", metadata, 1, pod_template(0), volumeClaimTemplates=[template])

    sync(cli, repo, database("1"))
    before = until(lambda: cluster.get("pvc", "data-db-0"))
    assert sync(cli, repo, database("2")).changes == [("recreate", "StatefulSet", "db", "done")]
    [template] = cluster.get("statefulset", "db")["spec"]["volumeClaimTemplates"]
    assert template["metadata"]["labels"] == {"version": "2"}
    assert uid(cluster.get("pvc", "data-db-0")) == uid(before)
    assert_in_sync(cli, cluster, repo)


def test_an_adopted_claim_keeps_the_volume_name_that_kubectl_owns(cli, cluster, repo, volume):
    """See fluxcd/flux2#2386."""
    cluster.apply(volume)
    until_available(cluster)
    cluster.apply(claim(volumeName=cluster.namespace))
    before = until_bound(cluster)
    sync(cli, repo, claim(), config_map("a"))
    sync(cli, repo, claim({"labels": {"tier": "fast"}}), config_map("a", key="2"))
    after = cluster.get("pvc", "data")
    assert (uid(after), after["spec"], after["metadata"]["labels"]["tier"]) == (
        uid(before),
        before["spec"],
        "fast",
    )


def test_a_restored_claim_that_is_larger_than_in_git_blocks_only_itself(cli, cluster, repo, volume):
    """See fluxcd/flux2#3896."""
    cluster.apply(volume)
    until_available(cluster)
    cluster.apply(claim(size="2Gi"))
    before = until_bound(cluster)
    repo.write("a.yaml", claim(), config_map("a")).commit()
    refused = cli.json("sync", repo)
    assert (refused.code, cluster.value()) == (2, "value"), refused.out
    [message] = (finding["message"] for finding in refused.json["findings"])
    assert "storage" in message
    assert uid(cluster.get("pvc", "data")) == uid(before)


def test_a_crd_that_drops_a_stored_version_blocks_only_itself(cli, cluster, repo, group):
    """See fluxcd/flux2#3622."""
    sync(cli, repo, crd_with_versions(group, "v1"), config_map("a"))
    sync(cli, repo, crd_with_versions(group, "v1", "v2"), config_map("a"))
    refused = sync(cli, repo, crd_with_versions(group, "v1"), config_map("a", key="2"), code=2)
    assert cluster.value() == "2", refused.out
    [message] = (finding["message"] for finding in refused.json["findings"])
    assert "storedVersions" in message
    advice = "change the manifest to fit the live object, because recreating the object would delete the data"
    assert advice in message
    verdict = cli.json("plan", repo.write("b.yaml", config_map("b"))).expect(2).json["verdict"]
    assert "1 object is refused, which blocks later sync waves and pruning; 1 to create" in verdict


def test_an_object_that_becomes_a_hook_is_not_pruned(cli, cluster, repo):
    """See helm/helm#12799."""
    sync(cli, repo, config_map("a"), config_map("settings"))
    hook = annotated(helm_hook="pre-install,pre-upgrade", helm_hook_delete_policy="before-hook-creation")
    sync(cli, repo, config_map("a", key="2"), config_map("settings", hook))
    assert cluster.value("settings") == "value"
    assert_in_sync(cli, cluster, repo)
    sync(cli, repo, config_map("a", key="3"), config_map("settings", hook, key="3"))
    assert cluster.value("settings") == "3"


def test_a_hook_is_created_only_when_its_earlier_pod_is_gone(cli, cluster, repo):
    """See helm/helm#6879."""
    metadata = annotated(helm_hook="pre-install,pre-upgrade", helm_hook_delete_policy="before-hook-creation")
    hook = manifest("v1", "Pod", "check", metadata, spec=pod_template(0, restartPolicy="Never")["spec"])
    until(lambda: cluster.get("serviceaccount", "default"))
    with cluster.ending_pods():
        sync(cli, repo, hook, config_map("a"))
        before = cluster.get("pod", "check")
        cluster.patch("pod", "check", {"metadata": {"finalizers": ["example.com/slow"]}}, manager="an-agent")
        repo.write("a.yaml", hook, config_map("a", key="2")).commit()
        second = cli.start("sync", repo, "--timeout", "20s")
        until(cluster.terminating, 20)
        assert cluster.value() == "value"
        cluster.patch("pod", "check", {"metadata": {"finalizers": None}}, manager="an-agent")
        assert second.process.wait(60) == 0, second.log
    assert uid(cluster.get("pod", "check")) != uid(before)
    assert cluster.value() == "2"


def test_a_token_secret_arrives_with_its_service_account_and_keeps_its_token(cli, cluster, repo):
    """See helm/helm#7159."""
    metadata = {"annotations": {"kubernetes.io/service-account.name": "robot"}}
    secret = manifest("v1", "Secret", "robot", metadata, type="kubernetes.io/service-account-token")
    account = manifest("v1", "ServiceAccount", "robot", secrets=[{"name": "robot"}])
    sync(cli, repo, secret, account)
    data = until(lambda: (cluster.get("secret", "robot") or {}).get("data"), 10)
    assert_in_sync(cli, cluster, repo)
    secret["metadata"]["labels"] = {"team": "a"}
    sync(cli, repo, secret, account)
    assert cluster.get("secret", "robot")["data"] == data


def test_an_object_is_updated_although_a_manager_used_a_removed_version(cli, cluster, repo, group):
    """See kubernetes/kubernetes#111937."""

    def mouse(version, size):
        return manifest(f"{group}/{version}", "Mouse", "a", spec={"size": size})

    def path(version):
        return f"/apis/{group}/{version}/namespaces/{cluster.namespace}/mice/a"

    sync(cli, repo, crd_with_versions(group, "v1"), mouse("v1", 1))
    label = {"metadata": {"labels": {"seen": "yes"}}}
    assert cluster.api.request("PATCH", f"{path('v1')}?fieldManager=an-operator", label)
    sync(cli, repo, crd_with_versions(group, "v1", "v2"), mouse("v2", 2))
    cluster.patch("crd", f"mice.{group}", {"status": {"storedVersions": ["v2"]}}, subresource="status")
    sync(cli, repo, crd_with_versions(group, "v2"), mouse("v2", 2))
    until(lambda: cluster.api.request("GET", path("v1")) is None)
    sync(cli, repo, crd_with_versions(group, "v2"), mouse("v2", 3))
    live = cluster.api.request("GET", path("v2"))
    assert (live["spec"]["size"], live["metadata"]["labels"]["seen"]) == (3, "yes")
    assert_in_sync(cli, cluster, repo)


def test_a_crd_drops_its_conversion_webhook_although_a_certificate_was_injected(cli, cluster, repo, group):
    """See kubernetes/kubernetes#108081."""
    converted = crd(group)
    # The webhook is never called, because the CRD has only one version.
    client = {"service": {"namespace": cluster.namespace, "name": "converter"}}
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": client}
    converted["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    sync(cli, repo, converted)
    bundle = base64.b64encode(trustme.CA().cert_pem.bytes()).decode()
    injected = {"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}}
    cluster.patch("crd", f"mice.{group}", injected, manager="an-injector")
    sync(cli, repo, crd(group))
    assert cluster.get("crd", f"mice.{group}")["spec"]["conversion"] == {"strategy": "None"}
    assert_in_sync(cli, cluster, repo)


def test_a_node_port_that_tcp_and_udp_share_changes_for_both(cli, cluster, repo):
    """See kubernetes/kubernetes#131228."""

    def service(node_port, *protocols):
        ports = [
            {"name": name.lower(), "protocol": name, "port": 53, "nodePort": node_port} for name in protocols
        ]
        return manifest("v1", "Service", "dns", spec={"type": "NodePort", "ports": ports})

    def live_ports():
        return [
            (port["protocol"], port["nodePort"]) for port in cluster.get("service", "dns")["spec"]["ports"]
        ]

    sync(cli, repo, service(30053, "UDP", "TCP"))
    sync(cli, repo, service(30054, "UDP", "TCP"))
    assert live_ports() == [("UDP", 30054), ("TCP", 30054)]
    sync(cli, repo, service(30054, "TCP", "UDP"))
    assert live_ports() == [("TCP", 30054), ("UDP", 30054)]
    assert_in_sync(cli, cluster, repo)
