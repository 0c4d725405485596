"""The vendor's manifests of MindCluster v26.1 as `manifest`, and the built-in plugin for the Ascend 950."""

import shutil

import pytest
import yaml

from tests.desired.render.test_components import by_name, pod_of
from tests.support.objects import component, namespace, pool

FILES = {
    "ascendplugin-volcano.yaml": "DevicePlugin",
    "ascend-operator.yaml": "AscendOperator",
    "clusterd.yaml": "ClusterD",
    "noded.yaml": "NodeD",
    "volcano-v1.12.0.yaml": "Volcano",
}
TOLERATION = {"key": "mine", "operator": "Exists"}
APART = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}}
COMMON = {
    "image": "example.com/mine:1",
    "imagePullPolicy": "Always",
    "imagePullSecrets": ["registry"],
    "nodeSelector": {"rack": "a"},
    "tolerations": [TOLERATION],
    "affinity": APART,
    "resources": {"limits": {"cpu": "3"}},
}


def v26(kind, **spec):
    return component(kind, version="v26.1.0", manifest="vendor.yaml", **spec)


@pytest.fixture
def vendors(corpus, repo):
    """Return a function that copies a vendor's file into the repository and returns the file's objects."""
    folder = corpus.with_name(f"{corpus.name}-v26.1")
    if not folder.is_dir():
        pytest.skip(f"{folder} does not have the vendor's manifests of v26.1")

    def copied(file):
        shutil.copyfile(folder / file, repo.path / "vendor.yaml")
        return by_name(yaml.load_all((folder / file).read_text(), yaml.CSafeLoader))

    return copied


def workloads_in(objects):
    return {name: body for (kind, _, name), body in objects.items() if kind in ("Deployment", "DaemonSet")}


def set_common_fields(pod, image=COMMON["image"]):
    [init], [main] = pod["initContainers"], pod["containers"]
    for container in (init, main):
        container |= {"image": image, "imagePullPolicy": "Always"}
    pod["imagePullSecrets"] = [{"name": "registry"}]
    pod["nodeSelector"]["rack"] = "a"
    pod.setdefault("tolerations", []).append(TOLERATION)
    pod.setdefault("affinity", {}).update(APART)
    return main


def add_mount(pod, name, path, kind, **mount):
    pod["containers"][0]["volumeMounts"].append({"name": name, "mountPath": path, **mount})
    pod["volumes"].append({"name": name, "hostPath": {"path": path} | ({"type": kind} if kind else {})})


@pytest.mark.parametrize("file", FILES)
def test_a_manifest_with_nothing_set_is_unchanged_and_breaks_no_rule(cli, repo, render, vendors, file):
    expected, kind = vendors(file), FILES[file]
    repo.write("copy.yaml", (repo.path / "vendor.yaml").read_text())
    plain = by_name(cli.json("render", repo, "--path", "copy.yaml").expect(0).json["items"])
    repo.remove("copy.yaml")
    assert workloads_in(plain) == workloads_in(expected)
    assert by_name(render(v26(kind))) == plain
    library = {"plugin": "volcano-npu_v26.1.0_linux-aarch64"} if kind == "Volcano" else {}
    spaces = [namespace("mindx-dl"), namespace("cluster-system")]
    repo.write("pool.yaml", pool(management=True), *spaces).write("a.yaml", v26(kind, **library))
    assert cli.json("validate", repo).expect(0).rules == []


@pytest.mark.parametrize("file", [file for file, kind in FILES.items() if kind != "Volcano"])
def test_every_field_changes_only_what_it_names(render, vendors, file):
    vendors(file)
    kind = FILES[file]
    expected = by_name(render(v26(kind)))
    [workload] = workloads_in(expected).values()
    pod, dashes = pod_of(workload), "--" if kind == "AscendOperator" else "-"
    main = set_common_fields(pod)
    main["resources"] = COMMON["resources"]
    probe = main["livenessProbe"]["httpGet"]
    flags = {
        "logFile": "/data/logs/mine.log",
        "maxBackups": 180,
        "healthz-address": 12000,
        "tls-cert-file": "/tls/crt",
        "tls-private-key-file": "/tls/key",
    }
    old_log = next(word for word in main["args"][0].split() if "logFile" in word).partition("=")[2]
    script = main["args"][0].replace(old_log, flags["logFile"]).replace(str(probe["port"]), "12000")
    added = ("maxBackups=180", "tls-cert-file=/tls/crt", "tls-private-key-file=/tls/key", "future=1")
    main["args"][0] = script + "".join(f" {dashes}{flag}" for flag in added)
    probe |= {"port": 12000, "scheme": "HTTPS"}
    add_mount(pod, "log-folder", "/data/logs", "Directory")
    for name in ("tls-cert-file", "tls-private-key-file"):
        add_mount(pod, name, flags[name], "File", readOnly=True)
    own = {}
    if kind == "AscendOperator":
        own = {"rankTableDir": "/nfs/tables"}
        [volume] = (volume for volume in pod["volumes"] if volume["name"] == "ranktable-dir")
        volume["hostPath"]["path"] = "/nfs/tables"
    elif workload["kind"] == "DaemonSet":
        own = {"rollout": {"maxUnavailable": 2}}
        workload["spec"]["updateStrategy"] = {"type": "OnDelete"}
        rollout = '{"maxUnavailable":2,"soak":30.0,"timeout":300.0}'
        workload["metadata"]["annotations"] = {"npu-reconciler.dev/rollout": rollout}
    assert by_name(render(v26(kind, **COMMON, **own, flags=flags, extraFlags={"future": 1}))) == expected


def test_every_field_of_volcano_changes_only_what_it_names(render, vendors):
    vendors("volcano-v1.12.0.yaml")
    expected = by_name(render(v26("Volcano")))
    workloads = workloads_in(expected)
    scheduler = set_common_fields(pod_of(workloads["volcano-scheduler"]))
    controller = set_common_fields(pod_of(workloads["volcano-controllers"]), "controllers:1")
    scheduler["resources"] = COMMON["resources"]
    scheduler["args"][1] = scheduler["args"][1].replace("period=1s", "period=2s")
    controller["args"][1] = controller["args"][1].replace("threads=6", "threads=9").replace("ds=3", "ds=9")
    data = expected["ConfigMap", "volcano-system", "volcano-scheduler-configmap"]["data"]
    for old, new in (
        ('"900"', '"60"'),
        ('previous-node": "true"', 'previous-node": "false"'),
        ('{"grace', '{"resource-level-config": "{\\"a\\": {}}","grace'),
        ("v6.0.RC1_linux-x86_64", "v26.1.0_linux-aarch64"),
    ):
        data["volcano-scheduler.conf"] = data["volcano-scheduler.conf"].replace(old, new)
    volcano = v26(
        "Volcano",
        **COMMON,
        controllerImage="controllers:1",
        plugin="volcano-npu_v26.1.0_linux-aarch64",
        flags={"grace-over-time": 60, "prefer-previous-node": False, "resource-level-config": '{"a": {}}'},
        schedulerFlags={"schedule-period": "2s"},
        controllerFlags={"worker-threads": 9},
    )
    assert by_name(render(volcano)) == expected


@pytest.fixture
def render_noded(render, repo):
    """Render a NodeD whose base has the shape of v26.1's. Return the base's pod spec, and the result's."""
    [base] = (body for body in render(component("NodeD")) if body["kind"] == "DaemonSet")
    pod = pod_of(base)
    main = pod["containers"][0]
    main["args"][0] += " --enable-healthz=true --healthz-address=11255"
    main["livenessProbe"] = {"httpGet": {"port": 11255}}
    main["volumeMounts"][0]["subPath"] = "mindx-dl/noded"
    pod["volumes"][0]["hostPath"]["path"] = "/var/log"
    pod["initContainers"] = [{"name": "logs", "image": main["image"]}, {"name": "own", "image": "busybox"}]
    repo.write("vendor.yaml", base)
    return lambda **spec: (pod, pod_of(*render(v26("NodeD", **spec))))


def test_only_an_init_container_with_the_components_image_gets_the_new_one(render_noded):
    _, pod = render_noded(image="mine:1")
    assert [container["image"] for container in pod["initContainers"]] == ["mine:1", "busybox"]


def test_a_log_folder_gets_its_own_volume_if_the_usual_one_is_shared(render_noded):
    base, pod = render_noded(flags={"logFile": "/data/logs/noded.log"})
    add_mount(base, "log-folder", "/data/logs", "Directory")
    assert pod["volumes"] == base["volumes"]
    assert pod["containers"][0]["volumeMounts"] == base["containers"][0]["volumeMounts"]


def test_without_its_health_server_a_component_has_no_probe_of_that_server(render_noded):
    _, pod = render_noded(flags={"enable-healthz": False})
    assert "livenessProbe" not in pod["containers"][0]


def test_soft_sharing_mounts_its_folders(render):
    base = pod_of(render(component("DevicePlugin", version="v26.0.0", flags={"volcanoType": True}))[-1])
    flags = {"volcanoType": True, "shareDevCount": 100, "softShareDevConfigDir": "/share_device/"}
    pod = pod_of(render(component("DevicePlugin", version="v26.0.0", flags=flags))[-1])
    add_mount(base, "enpu-config-dir", "/etc/enpu", "")
    add_mount(base, "share-device-config-dir", "/share_device", "DirectoryOrCreate")
    assert pod["volumes"] == base["volumes"]
    assert pod["containers"][0]["volumeMounts"] == base["containers"][0]["volumeMounts"]


def test_a_pool_of_950s_gets_a_plugin_of_its_own(render):
    items = render(pool(["new"], "new", product="atlas-950"), component("DevicePlugin", version="v26.0.0"))
    selectors = {name: pod_of(body)["nodeSelector"] for name, body in workloads_in(by_name(items)).items()}
    assert selectors == {
        "ascend-device-plugin-daemonset": {"accelerator": "huawei-Ascend910"},
        "ascend-device-plugin-daemonset-npu": {"accelerator": "huawei-npu"},
    }


@pytest.mark.system
def test_the_correction_of_a_pod_template_waits_for_a_change_in_git(cli, cluster, repo, vendors):
    objects = vendors("noded.yaml")
    [daemon_set] = workloads_in(objects).values()
    fields = {"image": "example.com/mine:1", "imagePullPolicy": "Always"}
    pod_of(daemon_set)["containers"][0] |= fields  # all that earlier releases patched
    (repo.path / "vendor.yaml").unlink()
    cli("sync", repo.write("a.yaml", namespace("mindx-dl"), *objects.values())).expect(0)

    def images():
        pod = pod_of(cluster.get("daemonset", "noded", "mindx-dl"))
        return [container["image"] for container in (*pod["initContainers"], *pod["containers"])]

    before = images()
    vendors("noded.yaml")
    repo.write("a.yaml", namespace("mindx-dl"), v26("NodeD", **fields))
    for _ in range(2):
        result = cli.json("sync", repo).expect(0)
        assert (result.changes, result.rules, images()) == ([], ["not-applied"], before)
    repo.write("a.yaml", namespace("mindx-dl"), v26("NodeD", **fields | {"image": "example.com/mine:2"}))
    assert (cli.json("sync", repo).expect(0).rules, images()) == ([], ["example.com/mine:2"] * 2)
