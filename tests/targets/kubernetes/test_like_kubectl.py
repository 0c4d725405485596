"""What `kubectl apply` accepts is accepted, and a live field does not block its own removal."""

import copy
import json
import secrets

import pytest

from tests.support.objects import config_map, crd, deployment, manifest
from tests.support.syncing import sync
from tests.support.waiting import until

pytestmark = pytest.mark.system

RECREATE = {"annotations": {"npu-reconciler.dev/recreate": "enabled"}}


def assert_in_sync(cli, cluster, repo):
    with cluster.audited() as requests:
        cli("sync", repo, "--full").expect(0)
    assert requests.writes == []


def service(metadata=None, **spec):
    return manifest("v1", "Service", "web", metadata, spec={"ports": [{"name": "http", "port": 80}], **spec})


def web(container=None, **pod_spec):
    body = deployment(replicas=0, **pod_spec)
    body["spec"]["template"]["spec"]["containers"][0] |= container or {}
    return body


def pod_spec(cluster, name="web"):
    return cluster.get("deployment", name)["spec"]["template"]["spec"]


def install_crd(cluster, **schemas):
    """Installs a CRD with the given properties of `spec` for each version, and returns its group."""
    body = crd(group := f"x{secrets.token_hex(4)}.example.com")
    body["spec"]["versions"] = [
        {
            "name": version,
            "served": True,
            "storage": version == max(schemas),
            "schema": {"openAPIV3Schema": mapping(spec=mapping(**properties))},
        }
        for version, properties in schemas.items()
    ]
    cluster.apply(body)
    until(lambda: all(cluster.api.request("GET", f"/apis/{group}/{version}") for version in schemas))
    return group


def mapping(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize("manager", ["kubectl-edit", "a-dashboard"])
def test_a_port_that_was_renumbered_by_hand_is_put_back(cli, cluster, repo, manager):
    """See argoproj/argo-cd#25474."""
    sync(cli, repo, service(), config_map("a"))
    before = cluster.get("service", "web")
    cluster.patch("service", "web", {"spec": {"ports": [{"name": "http", "port": 83}]}}, manager=manager)
    repo.write("a.yaml", service(), config_map("a", key="2")).commit()
    with cluster.audited() as requests:
        assert "83 → 80" in cli("plan", repo).expect(1).out
    assert requests.writes == []
    cli("sync", repo).expect(0)
    after = cluster.get("service", "web")
    assert (after["spec"], after["metadata"]["uid"]) == (before["spec"], before["metadata"]["uid"])
    assert cluster.value() == "2"
    assert_in_sync(cli, cluster, repo)


ONE_OF = {
    "probe handler": [
        web({"livenessProbe": {handler: {"port": 80}}}) for handler in ("tcpSocket", "httpGet")
    ],
    "volume source": [
        web(volumes=[{"name": "v", **source}]) for source in ({}, {"configMap": {"name": "a"}})
    ],
    "variable source": [
        web({"env": [{"name": "A", **source}]})
        for source in ({"value": "1"}, {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})
    ],
    "container port": [web({"ports": [{"name": "http", "containerPort": port}]}) for port in (80, 81)],
    "service account": [web(serviceAccountName="old"), web()],
    "emptied volume source": [
        web(volumes=[{"name": "v", "emptyDir": source}]) for source in ({"medium": "Memory"}, {})
    ],
}


@pytest.mark.parametrize("creator", ["kubectl", "reconciler"])
@pytest.mark.parametrize("change", ONE_OF)
def test_an_updated_object_equals_one_that_is_created_afresh(cli, cluster, repo, change, creator):
    """See opendatahub-io/odh-dashboard#9028."""
    old, new = ONE_OF[change]
    if creator == "kubectl":
        cluster.apply(old)
    else:
        sync(cli, repo, old)
    uid = cluster.get("deployment", "web")["metadata"]["uid"]
    assert sync(cli, repo, new).rules == []
    fresh = cluster.api.request(
        "POST",
        cluster.api.path("deployments", cluster.namespace) + "?dryRun=All",
        new | {"metadata": {"name": "b"}},
    )
    assert pod_spec(cluster) == fresh["spec"]["template"]["spec"]
    assert cluster.get("deployment", "web")["metadata"]["uid"] == uid
    assert_in_sync(cli, cluster, repo)


def test_overwriting_a_stale_field_keeps_what_a_controller_added(cli, cluster, repo):
    cluster.apply(ONE_OF["probe handler"][0])
    containers = [{"name": "proxy", "image": "proxy"}, *pod_spec(cluster)["containers"]]
    cluster.patch(
        "deployment", "web", {"spec": {"template": {"spec": {"containers": containers}}}}, manager="mesh"
    )
    sync(cli, repo, ONE_OF["probe handler"][1])
    proxy, main = pod_spec(cluster)["containers"]
    assert (proxy["name"], "tcpSocket" in main["livenessProbe"]) == ("proxy", False)


def test_nulls_give_the_same_object_as_with_kubectl(cli, cluster, repo):
    """See NVIDIA/gpu-operator#478."""
    group = install_crd(cluster, v1={"plugin": mapping(image={"type": "string"}, config=mapping())})
    mouse = manifest(f"{group}/v1", "Mouse", "a", spec={"plugin": {"image": "a", "config": None}})
    objects = [mouse, config_map("a", key="1", empty=None), web({"env": None, "resources": {"limits": None}})]
    sync(cli, repo, *objects)
    for body in objects:
        copy = body | {"metadata": {"name": "by-kubectl", "namespace": cluster.namespace}}
        cluster.kubectl("apply", "-f", "-", stdin=json.dumps(copy))
    for kind, name, field in (
        (f"mice.{group}", "a", "spec"),
        ("configmap", "a", "data"),
        ("deployment", "web", "spec"),
    ):
        assert cluster.get(kind, name)[field] == cluster.get(kind, "by-kubectl")[field]
    assert_in_sync(cli, cluster, repo)


def test_a_network_policy_stops_limiting_egress_when_git_drops_its_rules(cli, cluster, repo):
    for egress, types in (([{"ports": [{"port": 53}]}], ["Ingress", "Egress"]), (None, ["Ingress"])):
        spec = {"podSelector": {}, "egress": egress}
        sync(cli, repo, manifest("networking.k8s.io/v1", "NetworkPolicy", "a", spec=spec))
        assert cluster.get("networkpolicies.networking.k8s.io", "a")["spec"]["policyTypes"] == types
    assert_in_sync(cli, cluster, repo)


def test_a_field_of_an_earlier_api_version_is_removed_although_its_path_differs(cli, cluster, repo):
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "maxReplicas": 3,
    }
    kind = "HorizontalPodAutoscaler"
    sync(cli, repo, manifest("autoscaling/v1", kind, "a", spec=spec | {"targetCPUUtilizationPercentage": 60}))
    sync(cli, repo, manifest("autoscaling/v2", kind, "a", spec=spec))
    live = cluster.api.request(
        "GET", f"/apis/autoscaling/v1/namespaces/{cluster.namespace}/horizontalpodautoscalers/a"
    )
    assert live["spec"]["targetCPUUtilizationPercentage"] == 80
    assert_in_sync(cli, cluster, repo)


def test_a_repeated_variable_has_its_last_value(cli, cluster, repo):
    sync(cli, repo, web({"env": [{"name": "A", "value": value} for value in "12"]}))
    assert pod_spec(cluster)["containers"][0]["env"] == [{"name": "A", "value": "2"}]
    assert_in_sync(cli, cluster, repo)


@pytest.mark.parametrize(
    "schema",
    [mapping(heal={"type": "boolean"}), {"x-kubernetes-preserve-unknown-fields": True}],
    ids=["typed", "untyped"],
)
@pytest.mark.parametrize("spec", [{"auto": {}}, {}], ids=["emptied", "dropped"])
def test_an_emptied_map_converges(cli, cluster, repo, schema, spec):
    """See kubernetes/kubernetes#135841."""
    group = install_crd(cluster, v1={"auto": schema})
    for version in ({"auto": {"heal": True}}, spec):
        sync(cli, repo, manifest(f"{group}/v1", "Mouse", "a", spec=version))
    assert cluster.get(f"mice.{group}", "a")["spec"] == spec
    assert_in_sync(cli, cluster, repo)


def test_a_newer_api_version_updates_the_object_in_place(cli, cluster, repo):
    """See fluxcd/flux2#5715."""
    port = {"port": {"type": "string"}}
    group = install_crd(
        cluster, v1beta1=port, v1beta3=port | {"access": {"type": "string", "default": "deny"}}
    )
    sync(cli, repo, manifest(f"{group}/v1beta1", "Mouse", "a", spec={"port": "http"}))
    uid = cluster.get(f"mice.{group}", "a")["metadata"]["uid"]
    sync(cli, repo, manifest(f"{group}/v1beta3", "Mouse", "a", spec={"port": "admin"}))
    live = cluster.get(f"mice.{group}", "a")
    assert (live["spec"], live["metadata"]["uid"]) == ({"port": "admin", "access": "deny"}, uid)
    assert_in_sync(cli, cluster, repo)


def test_an_immutable_change_is_recognized_whatever_the_errors_wording(cli, cluster, repo):
    """See fluxcd/flux#2928."""
    rule = {"rule": "self == oldSelf", "message": "ask the administrator"}
    group = install_crd(cluster, v1={"size": {"type": "integer", "x-kubernetes-validations": [rule]}})

    def objects(value, metadata):
        return (
            manifest("scheduling.k8s.io/v1", "PriorityClass", cluster.namespace, metadata, value=value),
            manifest(f"{group}/v1", "Mouse", "a", metadata, spec={"size": value}),
        )

    sync(cli, repo, *objects(1, None))
    refused = sync(cli, repo, *objects(2, None), config_map("a"), code=2)
    assert ["recreate: enabled" in finding["message"] for finding in refused.json["findings"]] == [True, True]
    assert cluster.value() == "value"
    changes = sync(cli, repo, *objects(2, RECREATE), config_map("a")).changes
    assert [change[::3] for change in changes] == [("recreate", "done")] * 2
    assert cluster.get("priorityclass", cluster.namespace)["value"] == 2


def test_a_service_is_recreated_although_it_has_its_own_node_port(cli, cluster, repo):
    ports = [{"port": 80, "nodePort": 30445}]
    sync(cli, repo, service(RECREATE, type="NodePort", ports=ports))
    address = cluster.get("service", "web")["spec"]["clusterIP"].rpartition(".")[0] + ".9"
    changed = service(RECREATE, type="NodePort", ports=ports, clusterIP=address)
    assert sync(cli, repo, changed).changes == [("recreate", "Service", "web", "done")]


def test_a_dropped_field_that_the_server_keeps_is_reported_until_it_is_recreated(cli, cluster, repo):
    """See kubernetes/kubernetes#120937."""
    sync(cli, repo, service(clusterIP="None"))
    for _ in range(2):
        [change] = sync(cli, repo, service(), code=1).json["changes"]
        assert "`spec.clusterIP`" in change["reason"]
        assert "recreate: enabled" in change["reason"]
    assert sync(cli, repo, service(RECREATE)).changes == [("recreate", "Service", "web", "done")]
    assert cluster.get("service", "web")["spec"]["clusterIP"] != "None"
    assert_in_sync(cli, cluster, repo)


def test_a_dropped_node_port_is_reported_and_is_no_reason_to_recreate(cli, cluster, repo):
    sync(cli, repo, service(RECREATE, type="NodePort", ports=[{"port": 80, "nodePort": 30446}]))
    result = sync(cli, repo, service(RECREATE, type="NodePort", ports=[{"port": 80}]))
    assert (result.changes, result.rules) == ([], ["field-kept"])
    assert "nodePort (30446)" in result.json["findings"][0]["message"]


def test_an_adopted_field_that_cannot_be_removed_is_reported(cli, cluster, repo):
    declared = web() | {"kind": "StatefulSet"}
    by_hand = copy.deepcopy(declared)
    by_hand["spec"] |= {"podManagementPolicy": "Parallel", "minReadySeconds": 5}
    cluster.apply(by_hand)
    for _ in range(2):
        [finding] = sync(cli, repo, declared).json["findings"]
        assert "keeps spec.podManagementPolicy," in finding["message"]
    assert "minReadySeconds" not in cluster.get("statefulset", "web")["spec"]


def test_the_host_aliases_of_one_address_are_merged(cli, cluster, repo):
    sync(cli, repo, web(hostAliases=[{"ip": "10.0.0.1", "hostnames": [name]} for name in "ab"]))
    assert pod_spec(cluster)["hostAliases"] == [{"ip": "10.0.0.1", "hostnames": ["a", "b"]}]
    assert_in_sync(cli, cluster, repo)


@pytest.mark.parametrize("is_adopted", [False, True], ids=["created", "adopted"])
def test_a_port_can_have_two_names(cli, cluster, repo, is_adopted):
    def with_names(*names, image="a"):
        return web({"image": image, "ports": [{"name": name, "containerPort": 80} for name in names]})

    def port_names():
        return [port["name"] for port in pod_spec(cluster)["containers"][0]["ports"]]

    if is_adopted:
        cluster.apply(with_names("http", "metrics"))
    sync(cli, repo, with_names("http", "metrics"))
    assert port_names() == ["http", "metrics"]
    assert_in_sync(cli, cluster, repo)
    cluster.kubectl("set", "image", "deployment/web", "main=other")
    cli("sync", repo).expect(0)
    assert (pod_spec(cluster)["containers"][0]["image"], port_names()) == ("a", ["http", "metrics"])
    for names in (["http", "stats"], ["web", "stats", "admin"], ["web"], ["web", "metrics"]):
        sync(cli, repo, with_names(*names))
        assert port_names() == names
        assert_in_sync(cli, cluster, repo)
    assert sync(cli, repo, config_map("a")).changes[-1] == ("delete", "Deployment", "web", "done")


def test_a_variable_can_extend_its_earlier_value(cli, cluster, repo):
    env = [{"name": "PATH", "value": value} for value in ("/bin", "$(PATH):/opt/bin")]
    sync(cli, repo, web({"env": env}))
    assert pod_spec(cluster)["containers"][0]["env"] == env
    assert_in_sync(cli, cluster, repo)
