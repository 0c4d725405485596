import copy
import shlex
import shutil

import pytest
import yaml

from tests.support.objects import component, pool, volcano_manifest

PLUGIN = "device-plugin/ascendplugin-"
WITH_VOLCANO = {"flags": {"volcanoType": True}}
FILES = {
    f"{PLUGIN}910.yaml": ("DevicePlugin", {}),
    f"{PLUGIN}volcano.yaml": ("DevicePlugin", WITH_VOLCANO),
    f"{PLUGIN}310P.yaml": ("DevicePlugin", {"chipType": "Ascend310P"}),
    f"{PLUGIN}310P-volcano.yaml": ("DevicePlugin", {"chipType": "Ascend310P", **WITH_VOLCANO}),
    f"{PLUGIN}310.yaml": ("DevicePlugin", {"chipType": "Ascend310"}),
    f"{PLUGIN}310-volcano.yaml": ("DevicePlugin", {"chipType": "Ascend310", **WITH_VOLCANO}),
    "operator/ascend-operator.yaml": ("AscendOperator", {}),
    "clusterd/clusterd.yaml": ("ClusterD", {}),
    "noded/noded.yaml": ("NodeD", {}),
}
VOLCANOS = ["volcano/volcano-v1.7.0.yaml", "volcano/volcano-v1.9.0.yaml"]


def by_name(bodies):
    return {
        (item["kind"], item["metadata"].get("namespace"), item["metadata"]["name"]): item
        for item in bodies
        if item
    }


def pod_of(body):
    return body["spec"]["template"]["spec"]


def script_of(items):
    [workload] = [item for item in items if item["kind"] in ("Deployment", "DaemonSet")]
    return pod_of(workload)["containers"][0]["args"][0]


def essence(body):
    spec = body.get("spec")
    match body["kind"]:
        case "ClusterRole":
            rules = body["rules"]
            return {
                (g, r, v)
                for rule in rules
                for g in rule["apiGroups"]
                for r in rule["resources"]
                for v in rule["verbs"]
            }
        case "CustomResourceDefinition":
            versions = [(item["name"], item["subresources"], item["storage"]) for item in spec["versions"]]
            return spec["group"], spec["names"], spec["scope"], versions
        case "Deployment" | "DaemonSet":
            pod = pod_of(body)
            [main], volumes = pod["containers"], {item["name"]: item["hostPath"] for item in pod["volumes"]}
            security = copy.deepcopy(main["securityContext"])
            security.get("capabilities", {}).update(drop=str(security.get("capabilities")).upper())
            return {
                "selectors": (
                    spec["selector"],
                    spec["template"]["metadata"]["labels"],
                    pod["nodeSelector"],
                    pod.get("affinity"),
                ),
                "tolerations": [
                    item for item in pod.get("tolerations", []) if "npu-reconciler" not in item["key"]
                ],
                "identity": (main["name"], pod["serviceAccountName"], pod.get("priorityClassName"), security),
                "mounts": {item["name"]: (item, volumes.pop(item["name"])) for item in main["volumeMounts"]},
                "unmounted": volumes,
                "command": (main["command"], shlex.split(main["args"][0]), main.get("env")),
                "image": main["image"].partition(":")[0],
            }
    return {key: value for key, value in body.items() if key != "metadata"}


@pytest.mark.parametrize("file", FILES)
def test_our_base_agrees_with_the_vendors_file(render, corpus, file):
    kind, spec = FILES[file]
    theirs = by_name(yaml.load_all((corpus / "components" / file).read_text(), yaml.CSafeLoader))
    ours = by_name(render(component(kind, **spec)))
    assert {name: essence(item) for name, item in ours.items()} == {
        name: essence(item) for name, item in theirs.items()
    }


@pytest.fixture
def vendors(cli, corpus, repo):
    """Return a function that copies a vendor's file into the repository and returns the file's objects."""

    def copied(file):
        shutil.copyfile(corpus / "components" / file, repo.path / "vendor.yaml")
        return by_name(cli.json("render", corpus, "--path", f"components/{file}").expect(0).json["items"])

    return copied


@pytest.mark.parametrize("file", [*FILES, f"{PLUGIN}310P-1usoc.yaml", "noded/noded-dpc.yaml", *VOLCANOS])
def test_a_manifest_with_nothing_set_is_unchanged(render, vendors, file):
    kind = {
        "dev": "DevicePlugin",
        "ope": "AscendOperator",
        "clu": "ClusterD",
        "nod": "NodeD",
        "vol": "Volcano",
    }[file[:3]]
    expected = vendors(file)
    assert by_name(render(component(kind, manifest="vendor.yaml"))) == expected


@pytest.mark.parametrize("file", FILES)
def test_a_manifest_changes_only_in_what_was_set(render, vendors, file):
    expected = vendors(file)
    [pod] = [pod_of(item) for (kind, *_), item in expected.items() if kind in ("Deployment", "DaemonSet")]
    main, dashes = pod["containers"][0], "--" if "operator" in file else "-"
    main["image"], pod["nodeSelector"]["rack"] = "mine:1", "a"
    main["args"][0] = main["args"][0].replace("logLevel=0", f"logLevel=-1 {dashes}maxAge=30")
    spec = {"image": "mine:1", "nodeSelector": {"rack": "a"}, "flags": {"logLevel": -1, "maxAge": 30}}
    assert by_name(render(component(FILES[file][0], manifest="vendor.yaml", **spec))) == expected


@pytest.mark.parametrize("file", VOLCANOS)
def test_volcanos_manifest_changes_only_in_what_was_set(render, vendors, file):
    expected = vendors(file)
    data = expected["ConfigMap", "volcano-system", "volcano-scheduler-configmap"]["data"]
    conf = data["volcano-scheduler.conf"].replace('"900"', '"60"')
    data["volcano-scheduler.conf"] = conf.replace("v6.0.RC1_linux-x86_64", "v7.3.0_linux-aarch64")
    scheduler, controllers = (
        pod_of(expected["Deployment", "volcano-system", f"volcano-{name}"])["containers"][0]
        for name in ("scheduler", "controllers")
    )
    scheduler["image"], controllers["image"] = "scheduler:1", "controllers:1"
    scheduler["args"][1] = scheduler["args"][1].replace(" 2>&1", " --schedule-period=2s 2>&1")
    volcano = component(
        "Volcano",
        manifest="./vendor.yaml",
        image="scheduler:1",
        controllerImage="controllers:1",
        plugin="volcano-npu_v7.3.0_linux-aarch64",
        flags={"grace-over-time": 60, "useClusterInfoManager": True},
        schedulerFlags={"schedule-period": "2s"},
    )
    assert by_name(render(volcano)) == expected


def test_no_flag_can_be_set_where_a_script_starts_the_program(cli, repo, vendors):
    vendors(f"{PLUGIN}310P-1usoc.yaml")
    repo.write("a.yaml", component("DevicePlugin", manifest="vendor.yaml", **WITH_VOLCANO))
    assert cli.json("validate", repo).expect(2).rules == ["base"]


def test_what_the_scheduler_reads_only_at_its_start_restarts_it(render, repo):
    repo.write("vendor.yaml", *volcano_manifest())
    flags = {"grace-over-time": 60, "useClusterInfoManager": False}
    items = by_name(render(component("Volcano", manifest="vendor.yaml", flags=flags)))
    annotations = items["Deployment", "volcano-system", "volcano-scheduler"]["spec"]["template"]["metadata"][
        "annotations"
    ]
    assert annotations == {"npu-reconciler.dev/init-params": "useClusterInfoManager=false"}


def test_a_plugin_serves_the_chips_of_the_pools_that_no_other_does(render):
    cards = (
        pool(["duo"], "duo", product="atlas-300i-duo", chipsPerNode=4),
        pool(["old"], "old", product="atlas-300i", chipsPerNode=4),
    )
    items = render(
        *cards,
        component("DevicePlugin", **WITH_VOLCANO),
        component("DevicePlugin", "b", chipType="Ascend310"),
    )
    assert [item["metadata"]["name"] for item in items if item["kind"] == "DaemonSet"] == [
        "ascend-device-plugin-daemonset-910",
        "ascend-device-plugin2-daemonset",
        "ascend-device-plugin3-daemonset-310p",
    ]


def test_an_older_release_gets_no_flag_that_it_lacks_and_a_newer_one_any(render):
    old = render(
        component("DevicePlugin", version="v2.0.2", flags={"volcanoType": True, "mode": "ascend910"})
    )
    assert [word.partition("=")[0] for word in script_of(old).split()] == [
        "device-plugin", "-useAscendDocker", "-volcanoType", "-logFile", "-logLevel", "-mode",
    ]  # fmt: skip
    new = script_of(
        render(
            component("DevicePlugin", version="v26.1.0", extraFlags={"useSingleDieMode": True, "maxAge": 999})
        )
    )
    assert ("useAscendDocker" in new, new.endswith(" -useSingleDieMode=true -maxAge=999")) == (False, True)


def test_the_operators_paths_are_mounted(render):
    flags = {
        "logFile": "/data/my logs/op.log",
        "kubeconfig": "/etc/op/config",
        "kubeApiQps": 12.5,
        "isCompress": True,
    }
    items = render(component("AscendOperator", flags=flags, rankTableDir="/nfs/tables"))
    pod = pod_of(items[-1])
    hosts = {item["name"]: item["hostPath"]["path"] for item in pod["volumes"]}
    assert {item["mountPath"]: hosts[item["name"]] for item in pod["containers"][0]["volumeMounts"]} == {
        "/data/my logs": "/data/my logs",
        "/etc/localtime": "/etc/localtime",
        "/etc/op/config": "/etc/op/config",
        "/user/mindx-dl/ranktable": "/nfs/tables",
    }
    assert {"--logFile=/data/my logs/op.log", "--kubeApiQps=12.5", "--isCompress=true"} < set(
        shlex.split(script_of(items))
    )


def test_objects_are_printed_in_the_order_of_an_install(render, repo):
    repo.write("vendor.yaml", *volcano_manifest())
    items = render(
        *(component(kind) for kind in ("ClusterD", "AscendOperator")),
        component("Volcano", manifest="vendor.yaml"),
    )
    assert [item["metadata"]["name"] for item in items if item["kind"] == "Deployment"] == [
        "volcano-controllers", "volcano-scheduler", "ascend-operator-manager", "clusterd",
    ]  # fmt: skip


HEAD = "apiVersion: npu-reconciler.dev/v1alpha1\nkind: {}\nmetadata: {{name: a}}\nspec:\n  version: {}\n"
PLUGIN_73, VOLCANO_73 = HEAD.format("DevicePlugin", "v7.3.0"), HEAD.format("Volcano", "v7.3.0")


@pytest.mark.parametrize(
    ("text", "rule", "line", "advice"),
    [
        pytest.param(
            PLUGIN_73 + "  flags:\n    volcanotype: true\n",
            "unknown-field",
            7,
            "did you mean volcanoType?",
            id="misspelled flag",
        ),
        pytest.param(
            PLUGIN_73 + "  flags:\n    hotReset: '2'\n", "schema", 7, "whole number", id="number in quotes"
        ),
        pytest.param(
            PLUGIN_73 + "  flags:\n    logLevel: 0\n    hotReset: 3\n",
            "flag-range",
            8,
            "from -1 to 2",
            id="flag out of range",
        ),
        pytest.param(
            PLUGIN_73 + "  flags:\n    mode: ascend910\n",
            "flag",
            7,
            "v7.3.0 has no flag mode",
            id="flag of another version",
        ),
        pytest.param(
            PLUGIN_73 + "  extraFlags:\n    -x: 1\n", "schema", 7, "no dashes", id="extra flag with a dash"
        ),
        pytest.param(
            PLUGIN_73 + "  extraFlags:\n    x: [1]\n", "schema", 7, "write text", id="extra flag with a list"
        ),
        pytest.param(
            PLUGIN_73 + "  manifest: nowhere.yaml\n",
            "path",
            6,
            "commit the vendor's manifest",
            id="missing manifest",
        ),
        pytest.param(
            PLUGIN_73 + "  manifest: pool.yaml\n",
            "base",
            6,
            "does not run device-plugin",
            id="wrong manifest",
        ),
        pytest.param(HEAD.format("NodeD", "latest"), "schema", 5, "such as v7.3.0", id="invalid version"),
        pytest.param(VOLCANO_73, "schema", 4, "spec.manifest is required", id="Volcano without a manifest"),
    ],
)
def test_one_mistake_gives_one_error_with_its_line_and_fix(cli, repo, text, rule, line, advice):
    repo.write("pool.yaml", pool()).write("a.yaml", text)
    [finding] = cli.json("validate", repo).expect(2).json["findings"]
    assert (finding["rule"], finding["source"]) == (rule, {"file": "a.yaml", "line": line})
    assert advice in finding["message"]


@pytest.mark.parametrize("kind", ["DevicePlugin", "NodeD"])
def test_rollout_replaces_the_strategy_of_a_base_manifest_and_leaves_its_pods_alone(render, repo, kind):
    [base] = (body for body in render(component(kind)) if body["kind"] == "DaemonSet")
    base["spec"]["updateStrategy"] = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 3}}
    base["metadata"]["annotations"] = {"theirs": "kept"}
    repo.write("vendor.yaml", base)
    [body] = render(component(kind, manifest="vendor.yaml", rollout={"maxUnavailable": "10%", "soak": "1m"}))
    assert body["spec"] == base["spec"] | {"updateStrategy": {"type": "OnDelete"}}
    assert body["metadata"]["annotations"] == {
        "theirs": "kept",
        "npu-reconciler.dev/rollout": '{"maxUnavailable":"10%","soak":60.0,"timeout":300.0}',
    }
