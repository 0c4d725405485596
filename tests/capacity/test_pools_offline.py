"""`plan --base` with pools of each stack, and with pools whose nodes are unknown."""

import pytest

from tests.support.objects import chip_policy, deployment, job, pool
from tests.support.planned_world import plan as maintenance_plan
from tests.support.pools import CLOUD, HAMI, HAMI_310P, selecting


@pytest.fixture
def plan(cli, repo):
    def plan(before, after):
        repo.write("a.yaml", *before).commit()
        return cli.json("plan", repo.write("a.yaml", *after), "--base", "HEAD").expect(1)

    return plan


@pytest.mark.parametrize("spec", [{}, {"scheduler": "volcano"}])
@pytest.mark.parametrize(("name", "chips"), [("a2", 8), ("hami", 8), ("cards", 4), ("cloud", 8)])
@pytest.mark.parametrize(("replicas", "fits"), [(2, "yes"), (3, "no")])
def test_each_pool_of_a_mixed_cluster_holds_its_own_chips(plan, name, chips, replicas, fits, spec):
    pools = [pool(), HAMI, HAMI_310P, CLOUD, selecting()]
    result = plan(pools, [*pools, job(pool=name, chips=chips, replicas=replicas, **spec)])
    assert result.json["fit"]["fits"] == fits


@pytest.mark.parametrize("others", [[], [pool()]])
@pytest.mark.parametrize(
    "workload",
    [job(pool="auto", chips=8, replicas=50, faultScheduling="grace"), deployment(replicas=50, chips=8)],
    ids=["selects the pool", "selects nothing"],
)
def test_the_fit_in_a_selected_pool_is_unknown(plan, workload, others):
    result = plan([selecting(), *others], [selecting(), *others, workload])
    assert (result.json["fit"]["fits"], result.rules) == ("maybe", ["fit"])
    assert "NodePool auto, which has a nodeSelector" in result.json["findings"][0]["message"]


def test_planned_work_on_selected_nodes_gets_no_false_finding(plan):
    work = [job(pool="auto", replicas=2, faultScheduling="grace"), pool()]
    hold = chip_policy(hold=[{"node": "any-2", "chip": 1, "reason": "fan"}])
    driver = maintenance_plan(pools=["auto", "a2"], namespace="default")
    result = plan([selecting(), *work], [selecting(maintenance=["any-1"]), *work, hold, driver])
    assert result.rules == ["fit"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_change_between_names_and_a_selector_shows_no_change_of_nodes(plan, order):
    before, after = [[pool()], [selecting(name="a2")]][::order]
    assert plan(before, after).changes == [("update", "NodePool", "a2", "planned")]
