"""The nodes that pools get, and the choices of the simulated HAMi."""

import json

import pytest

from reconciler.api.node_pool import NodePool
from reconciler.core.errors import Failure
from reconciler.sandbox.lifecycle import machines_of
from reconciler.sandbox.settings import ChipSplit
from reconciler.sandbox.simulated.hami import deviceshare, sharing
from reconciler.sandbox.simulated.hami.webhook import PodDenied, admitted_spec
from reconciler.sandbox.simulated.hardware import node_manifest
from tests.support.objects import OURS, manifest, pool

WORD = "Ascend910B3"
CHIP = f"huawei.com/{WORD}"
RECORD = f"hami.io/{WORD}-devices-allocated"
SOFT = {"huawei.com/vnpu-mode": "hami-core"}


def machines(*pools, **splits):
    return machines_of([NodePool.model_validate(body) for body in pools], splits)


def container(chips=1, memory=0, cores=0, word=WORD, **fields):
    amounts = dict(zip(sharing.resources_of(word), (chips, memory, cores), strict=True))
    limits = {name: str(amount) for name, amount in amounts.items() if amount}
    return {"name": "main", "resources": {"limits": limits}, **fields}


def pod(*containers, annotations=None, **spec):
    return {"metadata": {"annotations": annotations or {}}, "spec": {"containers": list(containers), **spec}}


def node(*ids, soft_slicing=False):
    cores = 100 if soft_slicing else 20
    report = [{"id": name, "count": 4, "devmem": 65536, "devcore": cores} for name in ids]  # none is healthy
    annotations = {
        f"hami.io/node-register-{WORD}": json.dumps(report),
        "hami-vnpu-core": json.dumps(soft_slicing),
    }
    return {"metadata": {"name": "npu-1", "annotations": annotations}}


@pytest.mark.parametrize(
    ("spec", "resource", "capacity"),
    [
        ({}, "huawei.com/Ascend910", "8"),
        ({"product": "atlas-850"}, "huawei.com/npu", "8"),
        ({"resource": "huawei.com/ascend-1980"}, "huawei.com/ascend-1980", "8"),
        ({"resource": CHIP}, CHIP, "32"),
        ({"resource": "huawei.com/Ascend910B2"}, "huawei.com/Ascend910B2", "64"),
        ({"resource": "huawei.com/Ascend910B4-1"}, "huawei.com/Ascend910B4-1", "32"),
        (
            {
                "product": "atlas-300i-pro",
                "chipsPerNode": 2,
                "resource": "huawei.com/Ascend310P",
                "stack": "HAMi",
            },
            "huawei.com/Ascend310P",
            "14",
        ),
    ],
)
def test_a_node_offers_the_resource_of_its_pool(spec, resource, capacity):
    [machine] = machines(pool(["npu-1"], **spec))
    offered = node_manifest(machine)["status"]["capacity"]
    assert {name: amount for name, amount in offered.items() if "/" in name} == {resource: capacity}


def test_a_pool_with_a_selector_gets_nodes_with_its_labels_and_names_of_their_own():
    spec = {"product": "atlas-800i-a2", "nodeSelector": {"group": "a"}, "maintenance": ["old", "npu-3"]}
    nodes = map(node_manifest, machines(manifest(OURS, "NodePool", "npu", spec=spec), pool(["npu-2"])))
    assert [(body["metadata"]["name"], body["metadata"]["labels"].get("group")) for body in nodes] == [
        *((name, "a") for name in ("npu-1", "npu-3", "npu-4", "old")),
        ("npu-2", None),
    ]


@pytest.mark.parametrize(
    ("resource", "split", "fix"),
    [
        (CHIP, ChipSplit.STATIC, "--split a2=shared"),
        ("huawei.com/ascend-1980", ChipSplit.SHARED, "whole chips"),
    ],
)
def test_a_split_that_a_stack_lacks_is_refused(resource, split, fix):
    with pytest.raises(Failure, match=fix):
        machines(pool(resource=resource), a2=split)


@pytest.mark.parametrize(
    ("asked", "annotations", "given"),
    [
        (0, None, "65536"),
        (10000, None, "16384"),
        (20000, None, "32768"),
        (40000, None, "65536"),
        (1000, SOFT, "1000"),
    ],
)
def test_the_webhook_rounds_memory_and_names_the_scheduler(asked, annotations, given):
    spec = admitted_spec(pod(container(memory=asked), annotations=annotations), [WORD])
    resources = spec["containers"][0]["resources"]
    assert [resources[bound][f"{CHIP}-memory"] for bound in ("limits", "requests")] == [given, given]
    assert spec["schedulerName"] == "hami-scheduler"


@pytest.mark.parametrize(
    "body", [pod(container(0), nodeName="npu-1"), pod(container(), schedulerName="volcano")]
)
def test_the_webhook_leaves_other_pods_alone(body):
    assert admitted_spec(body, [WORD]) == body["spec"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (pod(container(memory=70000)), "70000 is invalid"),
        (pod(container(2, 16384)), "multiple devices"),
        (pod(container(1, 16384, 5)), "only supported in hami-core"),
        (pod(container(securityContext={"privileged": True})), "is privileged"),
        (pod(container(), nodeName="npu-1"), "node assigned"),
        (pod(container(3, word="Ascend910C")), "got 3"),
    ],
)
def test_the_webhook_denies(body, reason):
    with pytest.raises(PodDenied, match=reason):
        admitted_spec(body, [WORD, "Ascend910C"])


@pytest.mark.parametrize(("phase", "memory"), [("Pending", 65536), ("Running", 16384)])
def test_an_init_container_has_its_chip_until_the_pod_runs(phase, memory):
    record = {RECORD: f"A,{WORD},65536,0:;A,{WORD},16384,0:;"}
    body = pod(container(memory=16384), annotations=record, initContainers=[container()])
    assert sharing.usage_of([body | {"status": {"phase": phase}}], WORD)["A"]["memory"] == memory


def test_volcano_fills_the_fullest_chip_whatever_its_health_and_skips_containers_without_chips():
    other = pod(container(), annotations={RECORD: f"B,{WORD},32768,0:;"})
    body = pod(container(0), container(memory=10000), container(memory=10000))
    chosen = deviceshare.choose_chips(node("A", "B"), WORD, body, [other])
    assert chosen[RECORD] == f"B,{WORD},16384,0:;A,{WORD},16384,0:;"
    assert json.loads(chosen[CHIP])[0] == {"UUID": "B", "temp": "vir05_1c_16g"}
    assert deviceshare.choose_chips(node("A", "B"), WORD, pod(container(2)), [other]) is None


def test_soft_slicing_needs_a_node_that_has_it_and_counts_cores():
    body = pod(container(1, 1000, 60), annotations=SOFT)
    assert deviceshare.choose_chips(node("A"), WORD, body, []) is None
    chosen = deviceshare.choose_chips(node("A", soft_slicing=True), WORD, body, [])
    assert json.loads(chosen[CHIP]) == [{"UUID": "A", "memory": 1000, "core": 60}]
    first = pod(container(), annotations=chosen)
    assert deviceshare.choose_chips(node("A", soft_slicing=True), WORD, body, [first]) is None
