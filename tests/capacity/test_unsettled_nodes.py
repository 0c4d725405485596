"""A plan does not say "does not fit" because of a state of the nodes that soon passes."""

from pathlib import Path

import pytest

from reconciler.api.documents import Manifest
from reconciler.ascend.components import PLUGIN_POD
from reconciler.capacity.fit import check_fit
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload
from reconciler.core.findings import Location
from tests.support.objects import CHIP, deployment, manifest, pod_template, replicated
from tests.support.scheduling import pod_spec
from tests.support.world import World

EXAMPLE = Path(__file__).parents[2]
NO_CHIPS = {CHIP: 0, "pods": 110}
HOLD = {"hold": [{"node": "n1", "chip": 0, "reason": "suspect"}]}


def plugin(*flags, **spec):
    body = deployment("plugin", pod_labels=PLUGIN_POD, **spec) | {"kind": "DaemonSet"}
    pod_spec(body)["containers"][0] |= {"command": ["device-plugin", *flags]}
    return body


def fit_of(world, replicas, *others, resource=CHIP):
    """The fit of a new Deployment whose pods need one chip each."""
    web = replicated("Deployment", "web", replicas=replicas, template=pod_template(resource=resource))
    manifests = [
        Manifest(body=body, source=Location("a.yaml", 1)).with_metadata(namespace="ns")
        for body in (web, *others)
    ]
    workloads = [ProjectedWorkload(declared.key, declared, None) for declared in manifests]
    projected = ProjectedCluster.of_live(world.cluster, world.decide(), workloads, world.limits)
    return check_fit(projected, projected)


def without_plugin(nodes=1):
    world = World(nodes).change("n1", capacity={}, allocatable={"pods": 110}, chips=frozenset())
    world.reports["n1"] = None
    return world


STATES = {
    "new node": (without_plugin, [plugin()], 8, "the Device Plugin has started"),
    "shared chips": (without_plugin, [plugin("-shareDevCount=2")], 16, "the Device Plugin has started"),
    "plugin from elsewhere": (
        lambda: without_plugin().pod("plugin", chips=[], of=None, labels=PLUGIN_POD),
        [],
        8,
        "the Device Plugin has started",
    ),
    "plugin restart": (
        lambda: World(1).pod("a").change("n1", allocatable=NO_CHIPS),
        [],
        7,
        "the Device Plugin has started",
    ),
    "kubelet restart under a fault": (
        lambda: World(1).fault().change("n1", capacity={CHIP: 0}, allocatable=NO_CHIPS),
        [],
        7,
        "registered them with the kubelet",
    ),
    "recovered chip": (
        lambda: World(1).change("n1", allocatable={CHIP: 7, "pods": 110}),
        [],
        8,
        "the kubelet updates",
    ),
    "lagging scheduler": (
        lambda: World(1).fault().change("n1", allocatable={CHIP: 8, "pods": 110}),
        [],
        7,
        "the reconciler removes its taint",
    ),
}


@pytest.mark.parametrize("state", STATES)
def test_the_chips_that_a_node_will_soon_offer_make_the_fit_uncertain(state):
    world, declared, chips, cause = STATES[state]
    fit = fit_of(world(), chips, *declared)
    [problem] = fit.problems
    assert (fit.answer, problem.certain) == ("maybe", False)
    assert "too few chips are available yet; the plan counts the chips of n1" in problem.message
    assert cause in problem.message
    assert fit_of(world(), chips + 1, *declared).answer == "no"


@pytest.mark.parametrize(
    ("world", "declared"),
    [
        pytest.param(without_plugin, [], id="no plugin"),
        pytest.param(without_plugin, [plugin(nodeSelector={"other": "chips"})], id="a plugin for others"),
        pytest.param(lambda: without_plugin().change("n1", ready=False), [plugin()], id="not Ready"),
        pytest.param(lambda: World(1, chips=HOLD).change("n1", allocatable=NO_CHIPS), [], id="a hold"),
        pytest.param(
            lambda: (
                World(1, pool={"maintenance": ["n1"]}).fault().change("n1", allocatable={CHIP: 8, "pods": 9})
            ),
            [],
            id="maintenance",
        ),
    ],
)
def test_a_state_that_lasts_still_does_not_fit(world, declared):
    assert fit_of(world(), 1, *declared).answer == "no"


def test_the_taint_for_a_hold_passes_if_a_public_fault_will_replace_it():
    chips = HOLD | {"publicFault": {"resource": "gitops", "code": "010009001"}}
    assert fit_of(World(1, chips=chips).clusterd(), 7).answer == "maybe"
    assert fit_of(World(1, chips=chips).clusterd().pod("not-volcano", chips=[1]), 1).answer == "no"


def test_pods_that_fit_on_the_other_nodes_are_certain_to_fit():
    assert [fit_of(without_plugin(2), pods, plugin()).answer for pods in (8, 9)] == ["yes", "maybe"]


@pytest.mark.parametrize(
    ("resource", "answer"),
    [(f"{CHIP}-4c", "maybe"), ("huawei.com/npu-core", "maybe"), ("huawei.com/Ascend310P", "no")],
)
def test_a_new_node_may_offer_its_chips_as_vnpus(resource, answer):
    assert fit_of(without_plugin(), 1, plugin(), resource=resource).answer == answer


def test_a_voluntary_move_waits_for_chips_that_are_really_available():
    world = World(pool={"maintenance": ["n1"]}).pod("a").change("n2", allocatable=NO_CHIPS)
    assert fit_of(world, 1).answer == "maybe"
    assert world.step() == []
    assert world.heal("n2").step() == ["a"]


def test_the_example_repository_may_fit_a_cluster_that_has_no_device_plugin_yet(cli, cluster):
    room = {"cpu": "64", "memory": "512Gi", "pods": "110"}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    for name in ("npu-01", "npu-02", "npu-03", "duo-01", "duo-02", "master-01"):
        cluster.apply(manifest("v1", "Node", name, status=status))
        cluster.patch("node", name, {"spec": {"taints": None}})
    result = cli.json("plan", EXAMPLE).expect(1)
    fit = result.json["fit"]
    assert fit["fits"] == "maybe"
    assert {usage["pool"]: usage["after"]["healthy"] for usage in fit["pools"]} == {"a2": 24, "duo": 8}
    assert all("until the Device Plugin has started" in problem["message"] for problem in fit["problems"])
    assert "headroom" not in result.rules
