"""Fault handling, and the sandbox's commands, on one sandbox that has every stack."""

import json
import time
from datetime import UTC, datetime

import pytest

from reconciler.api.node_pool import NodePool
from reconciler.sandbox import lifecycle
from reconciler.sandbox.settings import SandboxFolder, SandboxSettings
from reconciler.sandbox.simulated.hardware import FaultKind, FaultLocation, InjectedFault, fault_patch
from tests.support.cluster import FAST, Cluster
from tests.support.objects import chip_policy, job, manifest, moved, pod_template, policy, pool, replicated
from tests.support.repo import Repo
from tests.support.waiting import until

pytestmark = pytest.mark.system

B3, B4, CLOUD = "huawei.com/Ascend910B3", "huawei.com/Ascend910B4", "huawei.com/ascend-1980"
REGISTER, HANDSHAKE = "hami.io/node-register-Ascend910B3", "hami.io/node-handshake-Ascend910B3"
MASK = f"{CLOUD}-status"
# Except on often-1, HAMi's plugin reports only when it starts, so that a test's changes to a report stay.
DELAYS = FAST.model_copy(update={"hami_report": 1e6, "hami_handshake": 1e6, "condition_heartbeat": 300})
POOLS = [
    pool(["hami-1", "hami-2"], "hami", resource=B3, chipsPerNode=2),
    pool(["volcano-1", "volcano-2"], "volcano", resource=B4, chipsPerNode=4),
    manifest(
        "npu-reconciler.dev/v1alpha1",
        "NodePool",
        "cloud",
        spec={"product": "atlas-800t-a2", "nodeSelector": {"nodepool": "npu"}, "resource": CLOUD},
    ),
    pool(["npu-1", "npu-2"], "a5", product="atlas-850"),
    pool(["often-1"], "often", product="atlas-800i-a3", resource="huawei.com/Ascend910C", chipsPerNode=8),
]
PODS = 18


def shares(name, replicas):
    """A Deployment whose pods each take a quarter of a chip. Like HAMi's examples, it names no scheduler."""
    template = pod_template(0)
    template["spec"]["containers"][0]["resources"] = {"limits": {B3: 1, f"{B3}-memory": 10000}}
    return replicated("Deployment", name, moved("grace"), replicas, template)


# Wherever earlier tests leave these pods, some share a chip or a node, and one node has room for all.
DOCUMENTS = [
    *POOLS,
    shares("hami", 5),
    job(
        "volcano",
        pool="volcano",
        replicas=6,
        vnpu={"memory": 16384},
        scheduler="volcano",
        faultScheduling="grace",
    ),
    job("cloud", pool="cloud", replicas=4, faultScheduling="grace"),
    job("a5", pool="a5", replicas=3, faultScheduling="grace"),
    # Each test faults the replacements of the tests before it.
    policy(breaker={"enabled": False}, gatherFor="1s", backoff="0s", maxAttempts=20),
    chip_policy(nodeConditions=[{"type": "KernelDeadlock"}, {"type": "NT_NPU_ECC_COUNT"}]),
]


class MixedCluster(Cluster):
    def annotations(self, node):
        return self.get("node", node)["metadata"]["annotations"]

    def annotate(self, node, annotations):
        self.patch("node", node, {"metadata": {"annotations": annotations}}, manager="ascend-device-plugin")

    def report(self, node):
        [text] = (text for key, text in self.annotations(node).items() if "node-register" in key)
        return json.loads(text)

    def tainted(self):
        return {node["metadata"]["name"] for node in self.items("nodes") if node["spec"].get("taints")}

    def conditions(self, node):
        return {item["type"]: item["status"] for item in self.get("node", node)["status"]["conditions"]}

    def until_allocatable(self, node, resource, number):
        until(lambda: self.get("node", node)["status"]["allocatable"][resource] == str(number))


@pytest.fixture(scope="module")
def mixed(bin_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    machines = [
        machine.model_copy(update={"delays": FAST if machine.name == "often-1" else DELAYS})
        for machine in lifecycle.machines_of([NodePool.model_validate(body) for body in POOLS], seed=0)
    ]
    home = SandboxFolder(folder / "sandbox")
    with lifecycle.running_sandbox(home, SandboxSettings(bin_dir=bin_dir, machines=machines)):
        cluster = MixedCluster(home, bin_dir, "default")
        cluster.account = cluster.install()
        cluster.repo = Repo(folder / "repo").write("a.yaml", *DOCUMENTS)
        cluster.repo.write("reconciler.yaml", {"namespace": "default", "provided": ["Volcano"]}).commit()
        yield cluster


class Scene:
    """The mixed cluster, synced and healthy. `before` has its pods."""

    def __init__(self, cli, cluster):
        self.cli, self.cluster = cli, cluster
        self.loop = None
        self._touched = set()
        self.sync()
        self.before = cluster.until_running(PODS)
        assert not cluster.tainted()

    def sync(self):
        return self.cli.json("sync", self.cluster.repo).json

    def run(self):
        self.loop = self.cli.start("run", self.cluster.repo, "--rev", "main", "--interval", "1h")
        self.loop.says("handling faults")

    def sandbox(self, command, node, *arguments, code=0):
        self._touched.add(node)
        return self.cli("sandbox", command, node, *arguments, "--dir", self.cluster.home.root).expect(code)

    def busiest_chip(self, workload):
        """The node, number and pods of a workload's busiest chip, on a node that has other pods too."""
        pods = [pod for pod in self.before if pod.name.startswith(f"{workload}-")]
        by_chip = (
            [other for other in pods if (other.node, other.chips) == (pod.node, pod.chips)] for pod in pods
        )
        sharers = max((group for group in by_chip if group != self.pods_on(group[0].node)), key=len)
        node, [chip] = sharers[0].node, sharers[0].chips
        if workload in ("hami", "volcano"):
            return node, [entry["id"] for entry in self.cluster.report(node)].index(chip), sharers
        return node, int(chip.rpartition("-")[2]), sharers

    def pods_on(self, node):
        return [pod for pod in self.before if pod.node == node]

    def fail_chip(self, node, chip):
        if not node.startswith(("hami", "volcano")):
            self.sandbox("fault", node, chip)
            return
        fault = {FaultLocation(FaultKind.CHIP, chip): InjectedFault("80E3A201", "SeparateNPU", 1)}
        self.cluster.patch("node", node, fault_patch(node, fault))
        self.sandbox("restart", node, "plugin")
        until(lambda: "health" not in self.cluster.report(node)[chip])

    def assert_replaced(self, pods, requests):
        """Check that exactly `pods` were evicted, once each, and that all replicas run again."""
        after = self.cluster.until_running(PODS)
        assert {pod.uid for pod in self.before} - {pod.uid for pod in after} == {pod.uid for pod in pods}
        removals = [write for write in requests.writes if write[1].startswith("pods") and write[0] != "patch"]
        assert sorted(removals) == sorted(("create", "pods/eviction", pod.name) for pod in pods)
        return [pod for pod in after if pod not in self.before]

    def restore(self):
        if self.loop:
            assert self.loop.stop() == 0
        for node in sorted(self._touched):
            self.sandbox("heal", node)
            for name in {"KernelDeadlock", "NT_NPU_ECC_COUNT"} & self.cluster.conditions(node).keys():
                self.sandbox("condition", node, name, "False")
            self.sandbox("restart", node, "plugin")

        def is_restored():
            self.sync()
            nodes = self.cli.json("status").json["nodes"]
            is_healthy = all(
                node["health"] == "monitored" and not node["allocatableMismatch"] for node in nodes
            )
            return is_healthy and not self.cluster.tainted()

        until(is_restored)


@pytest.fixture
def scene(cli, mixed, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(mixed.account))
    scene = Scene(cli, mixed)
    yield scene
    scene.restore()


@pytest.mark.parametrize(
    ("workload", "chip_type", "source", "is_shared"),
    [
        ("hami", "Ascend910B3", "HAMi", True),
        ("volcano", "Ascend910B4", "HAMi", True),
        ("cloud", "ascend-1980", "Huawei Cloud", False),
        ("a5", "npu", "Device Plugin", False),
    ],
)
def test_a_fault_moves_exactly_the_pods_of_its_chip(
    scene, mixed, cli, workload, chip_type, source, is_shared
):
    node, number, sharers = scene.busiest_chip(workload)
    assert (len(sharers) > 1) == is_shared
    scene.run()
    with mixed.audited() as requests:
        scene.fail_chip(node, number)
        scene.loop.says("move done", len(sharers))
    replacements = scene.assert_replaced(sharers, requests)
    assert not [pod for pod in replacements if (pod.node, pod.chips) == (node, sharers[0].chips)]

    chip = f"{chip_type}-{number}"
    status = cli.json("status").json
    states = {
        (item["name"], each["name"]): each["state"] for item in status["nodes"] for each in item["chips"]
    }
    assert [place for place, state in states.items() if state == "unhealthy"] == [(node, chip)]
    assert {item["health"] for item in status["nodes"]} == {"monitored"}
    explained = cli.json("explain", node).json
    assert (chip, source) in {(fault["chip"], fault["source"]) for fault in explained["faults"]}
    chains = {chain["subject"]: chain["outcome"] for chain in explained["chains"]}
    for pod in sharers:
        assert chains[f"Pod default/{pod.name} on {node} {chip}"].startswith("done")


def backdate_report(cluster, node):
    def is_backdated():  # the scheduler's answer to the report can make the first attempt out of date
        metadata = cluster.get("node", node)["metadata"]
        for entry in metadata["managedFields"]:
            if entry["manager"] == "ascend-device-plugin":
                entry["time"] = seconds_ago(130)
        patch = {"metadata": {key: metadata[key] for key in ("resourceVersion", "managedFields")}}
        return cluster.api.send("PATCH", cluster.api.path("node", "", node), patch).status == 200

    until(is_backdated)


def cut_report_short(cluster, node):
    [key] = (key for key in cluster.annotations(node) if "node-register" in key)
    cluster.annotate(node, {key: cluster.annotations(node)[key][:-1]})


def cut_mask_short(cluster, node):
    cluster.annotate(node, {MASK: f"0x{cluster.annotations(node)[MASK][-8:]}"})


def seconds_ago(seconds):
    return datetime.fromtimestamp(time.time() - seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


STALE, NO_LIST = (
    (backdate_report, "handshake has not changed"),
    (cut_report_short, "not a valid list of chips"),
)
NO_MASK = cut_mask_short, "is not a hexadecimal mask"


@pytest.mark.parametrize(
    "flaws",
    [{"hami": STALE, "volcano": NO_LIST, "cloud": NO_MASK}, {"hami": NO_LIST, "volcano": STALE}],
    ids=["one way", "the other way"],
)
def test_stale_and_malformed_reports_move_no_pod(scene, mixed, cli, flaws):
    reasons, faulted = {}, set()
    for workload, (spoil, reason) in flaws.items():
        node, number, sharers = scene.busiest_chip(workload)
        scene.fail_chip(node, number)
        spoil(mixed, node)
        reasons[node] = reason
        faulted |= {pod.name for pod in sharers}
    with mixed.audited() as requests:
        assert scene.sync()["moves"] == []  # a sync handles all faults once, before it returns
    scene.assert_replaced([], requests)
    shown = {
        node["name"]: node["reason"]
        for node in cli.json("status").json["nodes"]
        if node["health"] == "unknown"
    }
    assert shown.keys() == reasons.keys()
    assert all(reason in shown[node] for node, reason in reasons.items()), shown

    # The same faults in good reports do move the pods.
    for node in reasons:
        scene.sandbox("restart", node, "plugin")
    until(lambda: {node["health"] for node in cli.json("status").json["nodes"]} == {"monitored"})
    assert {move["pod"] for move in scene.sync()["moves"]} == faulted


def test_listed_conditions_move_exactly_the_pods_of_their_nodes_once_they_are_confirmed(scene, mixed):
    conditions = {
        scene.busiest_chip("cloud")[0]: "NT_NPU_ECC_COUNT",
        scene.busiest_chip("hami")[0]: "KernelDeadlock",
    }
    times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), seconds_ago(3600))
    for node, name in conditions.items():
        patch = {"status": {"conditions": [{"type": name, "status": "True", **times}]}}
        path = f"{mixed.api.path('node', '', node)}/status"
        mixed.api.request("PATCH", path, patch, content="application/strategic-merge-patch+json")
    with mixed.audited() as requests:
        assert scene.sync()["moves"] == []
    scene.assert_replaced([], requests)

    pods = [pod for node in conditions for pod in scene.pods_on(node)]
    scene.run()
    with mixed.audited() as requests:
        for node, name in conditions.items():
            scene.sandbox("condition", node, name)
        scene.loop.says("move done", len(pods))
    assert not {pod.node for pod in scene.assert_replaced(pods, requests)} & conditions.keys()


def test_holds_move_exactly_the_pods_of_their_chips(scene, mixed, cli):
    chips = [scene.busiest_chip(workload) for workload in ("hami", "volcano", "cloud")]
    held_pods = [pod for _, _, sharers in chips for pod in sharers]
    with mixed.audited() as requests:
        for node, number, _ in chips:
            cli("hold", node, number, "--reason", "a test").expect(0)
        scene.run()
        scene.loop.says("move done", len(held_pods))
    scene.assert_replaced(held_pods, requests)
    assert mixed.tainted() == {node for node, _, _ in chips}
    scene.loop.stop()
    for node, number, _ in chips:
        cli("release", node, number).expect(0)
    assert not mixed.tainted()


def test_fit_counts_shares_by_the_templates_of_the_cluster(scene, cli, mixed):
    def fits(replicas):
        mixed.repo.write("more.yaml", shares("more", replicas))
        try:
            return cli.json("plan", mixed.repo).json["fit"]["fits"]
        finally:
            mixed.repo.remove("more.yaml")

    assert (fits(11), fits(12)) == ("yes", "no")  # four chips have sixteen quarters, and five are in use


@pytest.fixture
def sandbox(cli, mixed):
    return lambda *arguments: cli("sandbox", *arguments, "--dir", mixed.home.root)


def test_hamis_plugin_reports_any_alarm_and_forgets_the_last_one_only_when_it_restarts(mixed, sandbox):
    resource = "huawei.com/Ascend910C"

    def unhealthy():
        return [entry.get("index", 0) for entry in mixed.report("often-1") if "health" not in entry]

    sandbox("fault", "often-1", "0", "--level", "NotHandleFault").expect(0)
    sandbox("fault", "often-1", "Ascend910C-5").expect(0)
    assert unhealthy() == [0, 5]
    mixed.until_allocatable("often-1", resource, 6 * 4)
    assert "is healthy" in sandbox("heal", "often-1", "5").expect(0).out
    assert "sandbox restart often-1 plugin" in sandbox("heal", "often-1", "0").expect(0).out
    assert unhealthy() == [0]
    sandbox("restart", "often-1", "plugin").expect(0)
    until(lambda: not unhealthy())

    ids = [entry["id"] for entry in mixed.report("often-1")]
    sandbox("fault", "often-1", "2", "--kind", "missing").expect(0)
    assert {entry["id"]: entry.get("index") for entry in mixed.report("often-1")}[ids[3]] == 2
    sandbox("heal", "often-1").expect(0)
    mixed.until_allocatable("often-1", resource, 8 * 4)
    assert "sandbox condition" in sandbox("fault", "often-1", "--kind", "node").expect(2).err


def test_hamis_plugin_takes_only_scheduled_pods_and_releases_their_lock(mixed):
    def pod(name, metadata=None, **spec):
        template = pod_template(1, resource="huawei.com/Ascend910C", **spec)
        return manifest("v1", "Pod", name, metadata, spec=template["spec"])

    mixed.annotate("often-1", {"hami.io/mutex.lock": f"{seconds_ago(0)},default,scheduled"})
    mixed.apply(
        pod("scheduled"), pod("pinned", {"labels": {"hami.io/webhook": "ignore"}}, nodeName="often-1")
    )
    try:
        until(lambda: "hami.io/mutex.lock" not in mixed.annotations("often-1"))
        annotations = mixed.get("pod", "scheduled")["metadata"]["annotations"]
        assert annotations["hami.io/bind-phase"] == "success"
        assert annotations["hami.io/Ascend910C-devices-to-allocate"] == ";"
        card = [entry["id"] for entry in mixed.report("often-1")[:2]]
        assert [device["UUID"] for device in json.loads(annotations["huawei.com/Ascend910C"])] == card
        assert "no binding pod found" in until(lambda: mixed.get("pod", "pinned")["status"].get("message"))
    finally:
        mixed.delete("pod", "scheduled")
        mixed.delete("pod", "pinned")


def test_the_scheduler_takes_over_the_handshake_and_the_plugin_keeps_its_report(mixed):
    until(lambda: mixed.annotations("hami-1")[HANDSHAKE].startswith("Requesting_"))
    owners = {
        key.removeprefix("f:"): entry["manager"]
        for entry in mixed.get("node", "hami-1")["metadata"]["managedFields"]
        for key in entry["fieldsV1"].get("f:metadata", {}).get("f:annotations", {})
    }
    assert (owners[REGISTER], owners[HANDSHAKE]) == ("ascend-device-plugin", "scheduler")


def test_huawei_clouds_mask_and_conditions_follow_the_faults_and_outlast_a_lost_node(scene, mixed):
    def raised():
        return {name for name, status in mixed.conditions("cloud-3").items() if status == "True"}

    always = raised()
    assert {"Ready", "NT_NODE_YUM_MANAGER_LAUNCHER"} <= always
    assert mixed.annotations("cloud-3")[MASK] == "0xffffffffffffff00"
    scene.sandbox("fault", "cloud-3", 1)
    scene.sandbox("fault", "cloud-3", 2, "--kind", "network")
    scene.sandbox("fault", "cloud-3", 4, "--kind", "dropped")
    assert mixed.annotations("cloud-3")[MASK] == "0xffffffffffffff12"
    mixed.until_allocatable("cloud-3", CLOUD, 6)
    scene.sandbox("fault", "cloud-3", "--kind", "lost")
    assert raised() == always - {"Ready"} | {"NT_NPU_DEVICE", "NT_NPU_NET", "NT_NPU_CARD_LOSE"}
    scene.sandbox("heal", "cloud-3")
    assert (raised(), mixed.annotations("cloud-3")[MASK]) == (always, "0xffffffffffffff00")
    assert "--kind lost" in scene.sandbox("condition", "cloud-3", "Ready", "False", code=2).err
