"""What a plan without a cluster says about HAMi's chips."""

import pytest

from tests.support.objects import job, pool
from tests.support.stacks import HAMI_CHIP

POOL = pool(resource=HAMI_CHIP)  # 16 chips


@pytest.mark.parametrize(("replicas", "fits"), [(16, "yes"), (17, "maybe")])
def test_a_share_is_certain_to_fit_only_on_an_idle_chip(plan, replicas, fits):
    fit = plan([POOL], [POOL, job(replicas=replicas, vnpu={"memory": 16384})]).json["fit"]
    assert fit["fits"] == fits
    assert all("the size of a share is unknown" in problem["message"] for problem in fit["problems"])


@pytest.mark.parametrize("distributed", [False, True])
def test_upstream_volcano_makes_a_gang_of_a_deployment_only_on_request(plan, distributed):
    too_many = job(replicas=3, chips=8, scheduler="volcano", distributed=distributed)
    [problem] = plan([POOL], [POOL, too_many]).json["fit"]["problems"]
    assert (problem["certain"], "gang" in problem["message"]) == (True, distributed)


@pytest.mark.parametrize(("replicas", "survives"), [(8, "yes"), (9, "no")])
def test_a_chip_failure_costs_the_room_of_its_whole_node(plan, replicas, survives):
    documents = [POOL, job(replicas=replicas, faultScheduling="grace")]
    assert (plan([POOL], documents).json["headroom"]["chip"] == "yes") == (survives == "yes")


@pytest.mark.parametrize(
    ("document", "advice"),
    [
        (pool([], nodeSelector={"matchLabels": {"a": "b"}}), "write the labels directly"),
        (job(vnpu={"memory": "16Gi"}), "MB without a unit"),
    ],
)
def test_a_habit_from_other_kinds_gets_the_right_advice(cli, repo, document, advice):
    assert advice in cli("validate", repo.write("a.yaml", document)).expect(2).err
