import pytest

from tests.support.objects import CHIP, OURS, config_map, crd, job, manifest, policy, pool
from tests.support.repo import CHECKOUT

POOL = "apiVersion: npu-reconciler.dev/v1alpha1\nkind: NodePool\nmetadata: {name: b}\nspec:\n"
JOB = "apiVersion: npu-reconciler.dev/v1alpha1\nkind: NPUJob\nmetadata: {name: chat}\nspec:\n  pool: a2\n"
MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n"


def test_the_example_is_valid(cli):
    assert cli.json("validate", CHECKOUT).expect(0).rules == []


def test_an_npujob_becomes_a_deployment(render):
    [deployment] = render(job(replicas=4, chips=2, faultScheduling="grace"))
    assert deployment == {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {
            "name": "chat",
            "namespace": "default",
            "labels": {"npu-reconciler.dev/job": "chat"},
            "annotations": {"npu-reconciler.dev/fault-scheduling": "grace"},
        },
        "spec": {
            "replicas": 4,
            "selector": {"matchLabels": {"npu-reconciler.dev/job": "chat"}},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
            "progressDeadlineSeconds": 1800,
            "template": {
                "metadata": {
                    "labels": {"npu-reconciler.dev/job": "chat", "ring-controller.atlas": "ascend-910b"},
                    "annotations": {"huawei.com/schedule_minAvailable": "1"},
                },
                "spec": {
                    "schedulerName": "volcano",
                    "nodeSelector": {"npu-reconciler.dev/pool": "a2", "accelerator-type": "module-910b-8"},
                    "containers": [
                        {
                            "name": "chat",
                            "image": "example.com/chat:1",
                            "env": [
                                {
                                    "name": "ASCEND_VISIBLE_DEVICES",
                                    "valueFrom": {
                                        "fieldRef": {"fieldPath": f"metadata.annotations['{CHIP}']"}
                                    },
                                }
                            ],
                            "resources": {"requests": {CHIP: 2}, "limits": {CHIP: 2}},
                        }
                    ],
                },
            },
        },
    }


def test_the_scheduler_as_evictor_gets_the_vendors_label_and_not_our_annotation(render):
    [deployment] = render(job(evictor="scheduler", faultScheduling="force"))
    template = deployment["spec"]["template"]["metadata"]
    assert template["labels"]["fault-scheduling"] == "force"
    assert template["annotations"]["huawei.com/recover_policy_path"] == "pod"
    assert "annotations" not in deployment["metadata"]


def test_an_unquoted_off_means_off(render):
    [deployment] = render(JOB + "  chips: 1\n  image: a\n  faultScheduling: off\n")
    assert deployment["metadata"]["annotations"] == {"npu-reconciler.dev/fault-scheduling": "off"}


def test_a_template_is_kept_and_its_first_container_gets_the_chips(render):
    main = "&main {name: a, image: a, resources: {limits: {cpu: 4}}}"
    spec = f"containers: [{main}, {{<<: *main, name: b}}], nodeSelector: {{a: b}}"
    [deployment] = render(JOB + f"  chips: 2\n  template: {{spec: {{{spec}}}}}")
    pod = deployment["spec"]["template"]["spec"]
    assert [item["resources"]["limits"] for item in pod["containers"]] == [{"cpu": 4, CHIP: 2}, {"cpu": 4}]
    assert pod["nodeSelector"] == {
        "a": "b",
        "npu-reconciler.dev/pool": "a2",
        "accelerator-type": "module-910b-8",
    }


def test_namespaces_follow_scope(render, repo):
    repo.write("reconciler.yaml", {"namespace": "fallback"})
    items = render(
        config_map("bare"),
        config_map("own", {"namespace": "own"}),
        manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "role", {"namespace": "stray"}),
        manifest("example.com/v1", "Mouse", "mouse"),
        crd("example.com", scope="Cluster"),
    )
    assert [(item["metadata"]["name"], item["metadata"].get("namespace")) for item in items] == [
        ("mice.example.com", None),
        ("role", None),
        ("bare", "fallback"),
        ("own", "own"),
        ("mouse", None),
    ]


def test_an_exported_list_loses_the_servers_fields(render):
    exported = config_map(
        "a", {"uid": "1", "resourceVersion": "2", "managedFields": [], "creationTimestamp": None}
    )
    items = render({"apiVersion": "v1", "kind": "List", "items": [exported | {"status": {}}]})
    assert items == [config_map("a", {"namespace": "default"})]


def test_string_data_is_folded_into_data_and_wins(render):
    [secret] = render(manifest("v1", "Secret", "a", data={"a": "eA==", "b": "eA=="}, stringData={"b": "y"}))
    assert secret["data"] == {"a": "eA==", "b": "eQ=="}
    assert "stringData" not in secret


@pytest.mark.parametrize(
    ("text", "rule", "line", "advice"),
    [
        pytest.param(
            JOB + "  image: a\n  chip: 1\n", "unknown-field", 7, "did you mean chips?", id="misspelled field"
        ),
        pytest.param(JOB + "  image: a\n", "schema", 4, "either chips or vnpu", id="no chips"),
        pytest.param(JOB + "  image: a\n  chips: '2'\n", "schema", 7, "whole number", id="chips in quotes"),
        pytest.param(
            JOB + "  image: a\n  chips: yes\n", "schema", 7, "whole number", id="chips as a boolean"
        ),
        pytest.param(JOB + "  chips: 1\n", "schema", 4, "either image or template", id="no image"),
        pytest.param(
            JOB + "  image: a\n  chips: 1\n  faultScheduling: external-grace\n",
            "schema",
            8,
            "'grace', 'force' or",
            id="unknown faultScheduling",
        ),
        pytest.param(
            JOB + "  image: a\n  chips: 1\n  evictor: scheduler\n",
            "schema",
            4,
            "needs faultScheduling",
            id="evictor without faultScheduling",
        ),
        pytest.param(
            JOB.replace("a2", "a22") + "  image: a\n  chips: 1\n",
            "unknown-pool",
            5,
            "did you mean a2?",
            id="unknown pool",
        ),
        pytest.param(
            JOB + "  chips: 1\n  template:\n    spec: {containers: 1}\n",
            "schema",
            8,
            "list of containers",
            id="containers not a list",
        ),
        pytest.param(
            JOB + "  chips: 1\n  template:\n    spec:\n      containers: [{resources: 1}]\n",
            "schema",
            9,
            "mapping",
            id="resources not a mapping",
        ),
        pytest.param(
            JOB + "  chips: 1\n  template:\n    spec:\n      containers: [{}]\n      schedulerName: x",
            "template",
            10,
            "remove",
            id="conflicting schedulerName",
        ),
        pytest.param(
            POOL + "  nodes: [b]\n  product: atlas800i-a2\n",
            "schema",
            6,
            "did you mean atlas-800i-a2?",
            id="misspelled product",
        ),
        pytest.param(
            POOL + "  nodes: [b]\n  product: atlas-300i\n",
            "schema",
            4,
            "add chipsPerNode",
            id="cards without chipsPerNode",
        ),
        pytest.param(
            POOL + "  product: cpu\n  nodes:\n    - b\n    - b[3-1]\n",
            "schema",
            8,
            "low to high",
            id="reversed node range",
        ),
        pytest.param(
            POOL.replace("NodePool", "NodePools"),
            "unknown-kind",
            2,
            "did you mean NodePool?",
            id="misspelled kind",
        ),
        pytest.param(MAP + "  name: 12\n", "schema", 4, "in quotes", id="name as a number"),
        pytest.param(MAP + "  name: a/b\n", "schema", 4, "rename", id="name with a slash"),
        pytest.param(
            MAP + "  name: a\n  labels:\n    fault-scheduling: off\n",
            "schema",
            6,
            "in quotes",
            id="unquoted off",
        ),
        pytest.param(
            MAP + "  generateName: a\n",
            "schema",
            3,
            "metadata.name is required",
            id="generateName without a hook",
        ),
        pytest.param(MAP + "  name: a\nsops: {}\n", "encrypted", 5, "decrypt", id="encrypted with SOPS"),
        pytest.param(
            MAP.replace("ConfigMap", "Node") + "  name: a\n", "node", 1, "NodePool", id="Node object"
        ),
        pytest.param(
            MAP.replace("ConfigMap", "Secret") + "  name: a\ndata:\n  key: not base64\n",
            "schema",
            6,
            "stringData",
            id="Secret data not base64",
        ),
        pytest.param(
            "# values\nreplicas: 1\n", "not-a-manifest", 2, "add apiVersion and kind", id="values file"
        ),
        pytest.param("- a\n", "not-a-manifest", 1, "add apiVersion and kind", id="list at the top level"),
    ],
)
def test_one_mistake_gives_one_finding_with_its_line_and_fix(cli, repo, text, rule, line, advice):
    repo.write("pool.yaml", pool()).write("a.yaml", text)
    [finding] = cli.json("validate", repo).expect(2).json["findings"]
    assert (finding["rule"], finding["source"]) == (rule, {"file": "a.yaml", "line": line})
    assert advice in finding["message"]


def test_a_broken_pool_does_not_also_fail_its_jobs(cli, repo):
    repo.write("a.yaml", manifest(OURS, "NodePool", "a2", spec={"product": "cpu"}), job())
    assert cli.json("validate", repo).expect(2).rules == ["schema"]


def test_an_empty_repository_is_refused_but_a_policy_alone_is_not(cli, repo):
    assert cli.json("validate", repo.write("a.yaml", "# nothing\n")).expect(2).rules == ["empty"]
    cli("validate", repo.write("a.yaml", policy(mode="grace"))).expect(0)
