"""A PodDisruptionBudget that blocks a move is named, with a remedy, and `plan` warns of it beforehand."""

from unittest.mock import Mock

import pytest

from reconciler.cluster.disruption_budget import DisruptionBudget
from reconciler.remediation.budget_forecast import live_workloads
from reconciler.remediation.causes import find_affected_pods
from reconciler.remediation.disruption_budgets import check_disruption_budgets, explain_refusal
from reconciler.remediation.eviction_groups import form_groups
from reconciler.remediation.explanation import explain
from tests.support.objects import acjob, annotated, batch_job, deployment, job, manifest, moved, policy, pool
from tests.support.waiting import until
from tests.support.world import World

GRACE = moved("grace")
ALWAYS_ALLOW = {"unhealthyPodEvictionPolicy": "AlwaysAllow"}
RULE = "disruption-budget"


def budget(name="keep", metadata=None, selector=None, **spec):
    return manifest(
        "policy/v1", "PodDisruptionBudget", name, metadata, spec={"selector": selector or {}, **spec}
    )


def web(replicas, metadata=GRACE, name="web", **options):
    return deployment(name, metadata, replicas, chips=1, **options)


def warnings(result):
    return " ".join(finding["message"] for finding in result.json["findings"] if finding["rule"] == RULE)


def with_budget(world, name="keep", status=(0, 0, 0), **spec):
    counts = dict(zip(("disruptionsAllowed", "currentHealthy", "desiredHealthy"), status, strict=True))
    world.budgets.append(DisruptionBudget.of(budget(name, {"namespace": "ns"}, **spec) | {"status": counts}))
    return world


PAIRED = {"pod_labels": {"pair": "1"}}
PLANS = {
    "minAvailable is the replicas": ([web(2), budget(minAvailable=2)], "lower its minAvailable to 1, or set"),
    "minAvailable is lower": ([web(2), budget(minAvailable=1)], ""),
    "percentage rounds up": ([web(3), budget(minAvailable="67%")], "(minAvailable: 67%, 3 pods)"),
    "percentage leaves one": ([web(3), budget(minAvailable="66%")], ""),
    "maxUnavailable 0": ([web(3), budget(maxUnavailable=0)], "raise its maxUnavailable to 1"),
    "maxUnavailable rounds up": ([web(3), budget(maxUnavailable="1%")], ""),
    "neither field": ([web(3), budget()], "sets neither"),
    "other workloads count": ([web(1), deployment("other"), budget(minAvailable=1)], ""),
    "other pods": ([web(1), budget(minAvailable=1, selector={"matchLabels": {"app": "other"}})], ""),
    "other namespace": ([web(1), budget(metadata={"namespace": "kube-system"}, minAvailable=1)], ""),
    "two budgets": (
        [web(3), budget("a", minAvailable=1), budget("b", minAvailable=1)],
        "PodDisruptionBudget default/a and PodDisruptionBudget default/b cover the same pod",
    ),
    "Job has no scale": ([batch_job("j", GRACE), budget(maxUnavailable=1)], "no scale subresource"),
    "Job with a number": ([batch_job("j", GRACE), budget(minAvailable=1)], ""),
    "group of one workload": (
        [web(3), policy(groupBy="owner"), budget(maxUnavailable=2)],
        "but 3 of them must be evicted together; raise its maxUnavailable to 3",
    ),
    "group of two workloads": (
        [web(1, **PAIRED), web(1, name="b", **PAIRED), policy(groupLabel="pair"), budget(maxUnavailable=1)],
        "2 of them must be evicted together",
    ),
    "group with one forced workload": (
        [
            web(1, moved("force"), **PAIRED),
            web(1, name="b", **PAIRED),
            policy(groupLabel="pair"),
            budget(minAvailable=1, selector={"matchLabels": {"app": "web"}}),
        ],
        "a pod of Deployment default/web cannot be evicted",
    ),
    "unready pods may go": ([web(1), budget(minAvailable=1, **ALWAYS_ALLOW)], "evicted while it is Ready"),
    "force": ([web(1, moved("force")), budget(minAvailable=1)], ""),
    "never moved": ([web(1, None), budget(minAvailable=1)], ""),
    "waived": ([web(1), budget(metadata=annotated(our_allow=RULE), minAvailable=1)], ""),
    "malformed value": ([web(1), budget(minAvailable="all")], ""),
    "malformed selector": ([web(1), budget(minAvailable=1, selector={"matchExpressions": [1]})], ""),
}


@pytest.mark.parametrize("case", PLANS)
def test_a_plan_warns_of_a_budget_that_can_never_allow_an_eviction(cli, repo, case):
    documents, words = PLANS[case]
    repo.write("a.yaml", pool()).commit()
    message = warnings(cli.json("plan", repo.write("a.yaml", pool(), *documents), "--base", "HEAD").expect(1))
    assert words in message if words else not message


def test_two_budgets_block_a_move_before_any_request():
    world = with_budget(with_budget(World().pod("a"), "x", (1, 2, 1)), "y", (1, 2, 1)).fault()
    assert world.verdict() == "blocked"
    assert "ns/x and PodDisruptionBudget ns/y cover the same pod" in world.move().reason
    assert world.change("a", is_pending=True).step() == ["a"]


@pytest.mark.parametrize(
    ("status", "spec", "evicted"),
    [
        pytest.param((0, 1, 2), {}, [], id="the budget is short of pods"),
        pytest.param((0, 2, 2), {}, ["a", "b"], id="the budget has its pods"),
        pytest.param((0, 1, 2), ALWAYS_ALLOW, ["a", "b"], id="AlwaysAllow"),
    ],
)
def test_a_group_is_not_half_evicted_because_of_a_pod_that_is_not_ready(status, spec, evicted):
    world = World(policy={"gatherFor": 0}).add(acjob("w", GRACE))
    world.pod("a", of="w").pod("b", "n2", of="w", labels={"role": "worker"}).change("b", ready=False)
    with_budget(world, status=status, selector={"matchLabels": {"role": "worker"}}, minAvailable=2, **spec)
    assert world.fault().step() == evicted
    assert evicted or "unhealthyPodEvictionPolicy to AlwaysAllow" in world.move().reason


def test_a_refusal_that_will_pass_says_what_it_waits_for():
    world = with_budget(World().pod("a").pod("b", "n2"), status=(0, 1, 1), maxUnavailable=1).fault()
    [move] = world.decide().ledger.moves
    assert explain_refusal(move, world.cluster) == (
        "PodDisruptionBudget ns/keep allows no eviction now, because it needs 1 Ready pod and has 1; "
        "wait for more of its pods to be Ready, or raise its maxUnavailable, "
        "or set faultScheduling: force for the workload"
    )


@pytest.mark.parametrize(
    ("mode", "spec", "start"),
    [
        ("grace", {"minAvailable": 1}, "a fault would move the pod (grace)"),
        (
            "grace",
            {"minAvailable": 2},
            "after a fault, the move would be blocked: PodDisruptionBudget ns/keep",
        ),
        (
            "grace",
            {"minAvailable": 2, **ALWAYS_ALLOW},
            "after a fault, the move would be blocked for as long",
        ),
        (
            "force",
            {"minAvailable": 2},
            "a fault would move the pod (force), but a hold or maintenance would not",
        ),
    ],
    ids=["allows one", "allows none", "allows unready pods", "force"],
)
def test_explain_says_what_a_budget_would_do_to_a_move(mode, spec, start):
    # The second replica is missing for now, which does not make the budget a permanent obstacle.
    world = World(policy={"replaceFirst": False}).add(deployment("chat", moved(mode), replicas=2))
    world = with_budget(world.pod("a"), **spec)
    [chain] = explain(world.cluster, world.decide(), "deployment/chat", None).chains
    assert chain.outcome.startswith(start)
    assert ("PodDisruptionBudget" in chain.outcome) == (spec["minAvailable"] == 2)


def test_explain_counts_the_replacement_that_a_hold_starts_first_towards_the_budget():
    world = with_budget(World().add(deployment("chat", moved("force"), replicas=2)).pod("a"), minAvailable=2)
    [chain] = explain(world.cluster, world.decide(), "deployment/chat", None).chains
    assert chain.outcome == "a fault would move the pod (force)"


def test_a_budget_that_keeps_a_pod_on_a_failed_chip_is_named_at_every_step(cli, cluster, repo):
    name = f"PodDisruptionBudget {cluster.namespace}/keep"
    documents = pool(), job(faultScheduling="grace", scheduler="default-scheduler")
    cluster.add_simulated_nodes("npu-1", "npu-2")
    plan = cli.json("plan", repo.write("a.yaml", *documents, budget(minAvailable=1))).expect(1)
    assert (name in warnings(plan), plan.json["headroom"]["chip"]) == (True, "no")
    repo.commit()
    cli("sync", repo).expect(0)
    [pod] = cluster.until_running(1)
    assert f"the move would be blocked: {name}" in cli("explain", "deployment/chat").expect(0).out
    cluster.fail_at_once(pod)

    def blocked():
        return [move for move in cli.json("sync", repo).json["moves"] if move["state"] == "blocked"]

    [move] = until(blocked)
    assert move["reason"].startswith(f"{name} allows no eviction even when all its pods are Ready")
    assert "lower its minAvailable to 0" in move["reason"]
    repo.write("a.yaml", *documents).commit()
    assert warnings(cli.json("plan", repo)) == ""  # the sync prunes the budget
    assert warnings(cli.json("plan", repo.write("a.yaml", *documents, budget(minAvailable=0)))) == ""
    until(lambda: cli("sync", repo) and pod not in cluster.running())


def test_a_change_of_nothing_but_a_budget_gets_the_warning(cli, cluster, repo):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    cli("sync", repo.write("a.yaml", pool(), policy(mode="grace"))).expect(0)
    cluster.apply(deployment(chips=1))
    cluster.until_running(1)
    plan = cli.json("plan", repo.write("b.yaml", budget(minAvailable=1)))
    assert f"PodDisruptionBudget {cluster.namespace}/keep" in warnings(plan)


def test_a_second_budget_that_is_only_live_is_named_too(cli, cluster, repo):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    cluster.apply(budget("theirs", minAvailable=0))
    plan = cli.json("plan", repo.write("a.yaml", web(2), budget(minAvailable=0)))
    assert "/theirs cover the same pod" in warnings(plan)
    cli("sync", repo).expect(0)
    pod, _ = cluster.until_running(2)
    eviction = manifest("policy/v1", "Eviction", pod.name)
    with pytest.raises(AssertionError, match="more than one PodDisruptionBudget"):
        cluster.api.request(
            "POST", f"{cluster.api.path('pod', cluster.namespace, pod.name)}/eviction", eviction
        )
    cluster.fail_at_once(pod)
    [move] = until(lambda: cli.json("sync", repo).json["moves"])
    assert (move["state"], "/theirs cover the same pod" in move["reason"]) == ("blocked", True)


def test_the_arithmetic_is_that_of_the_disruption_controller(cluster):
    def selecting(*apps):
        return {"matchExpressions": [{"key": "app", "operator": "In", "values": list(apps)}]}

    pod = deployment("bare")["spec"]["template"]
    batch = batch_job("batch", template=deployment("batch")["spec"]["template"])
    cluster.add_simulated_nodes("npu-1")
    cluster.apply(deployment("three", replicas=3), deployment("four", replicas=4), batch)
    cluster.apply(manifest("v1", "Pod", "bare", pod["metadata"], spec=pod["spec"]))
    cluster.until_running(10)
    # Each has the budget's number of pods, and the replicas of their controllers.
    scopes = {("three",): (3, 3), ("three", "four"): (7, 7), ("three", "bare"): (4, 3), ("bare",): (1, 0)}
    values = (0, 1, 3, "0%", "1%", "34%", "67%", "100%")
    specs = [{}, *({field: value} for field in ("minAvailable", "maxUnavailable") for value in values)]
    cases = [(apps, spec) for apps in scopes for spec in specs if len(apps) == 1 or "%" in str(spec)]
    bodies = [budget(f"b{i}", selector=selecting(*apps), **spec) for i, (apps, spec) in enumerate(cases)]
    cluster.apply(*bodies, budget("job", selector=selecting("batch"), maxUnavailable=1))

    def computed():
        budgets = {body["metadata"]["name"]: body for body in cluster.items("pdb")}
        return all(body["status"].get("conditions") for body in budgets.values()) and budgets

    live = until(computed)
    assert live["job"]["status"]["conditions"][0]["reason"] == "SyncFailed"
    parsed = [DisruptionBudget.of(live[body["metadata"]["name"]]) for body in bodies]
    predicted = [one.allowed_with(*scopes[apps]) for one, (apps, _) in zip(parsed, cases, strict=True)]
    assert predicted == [one.allowed for one in parsed]


@pytest.mark.parametrize("status", [(0, 0, 0), (0, 2, 1)], ids=["no status", "enough Ready pods"])
def test_a_refusal_that_the_budgets_counts_do_not_explain_says_where_to_look(status):
    world = with_budget(World().pod("a").pod("b", "n2"), status=status, maxUnavailable=1).fault()
    [move] = world.decide().ledger.moves
    message = explain_refusal(move, world.cluster)
    assert "because it needs" not in message
    assert "kubectl describe pdb -n ns keep" in message


def test_blocked_groups_share_one_look_at_their_namespace(monkeypatch):
    world = World(policy={"gatherFor": 0})
    for chip, name in enumerate("xyz"):
        labels = {"app": name}
        world.add(acjob(name, GRACE)).fault(chip=chip)
        for node in world.nodes:
            world.pod(f"{name}-{node}", node, [chip], name, labels)
        with_budget(world, name, (1, 2, 1), selector={"matchLabels": labels}, minAvailable=1)
    counted = Mock(wraps=live_workloads)
    monkeypatch.setattr("reconciler.remediation.budget_forecast.live_workloads", counted)
    reasons = {move.pod: move.reason for move in world.decide().ledger.moves}
    assert all(f"PodDisruptionBudget ns/{name} allows only 1" in reasons[f"{name}-n1"] for name in "xyz")
    assert counted.call_count == 1


@pytest.mark.parametrize(("allowed", "is_blocked"), [(3, True), (4, False)])
def test_a_group_gets_only_what_other_evictions_leave_of_a_budget(allowed, is_blocked):
    world = World().add(acjob("w", GRACE)).pod("a", of="w").pod("b", "n2", of="w").fault()
    world.pod("x", chips=[1]).pod("y", chips=[2])
    cluster = with_budget(world, status=(allowed, 4, 4 - allowed), minAvailable=4 - allowed).cluster
    [group] = form_groups(cluster, find_affected_pods(cluster, world.decide().healths, ()))
    assert check_disruption_budgets(group, cluster) is None
    message = check_disruption_budgets(group, cluster, [world.pods[name].uid for name in "xy"])
    assert ("ns/keep allows only 1 eviction now" in message) if is_blocked else message is None


def test_two_groups_do_not_share_the_evictions_that_one_budget_allows():
    world = World(policy={"gatherFor": 0}).disruption_budget(allowed=2)
    for chip, name in enumerate(("first", "second")):
        world.add(acjob(name, moved("grace"))).fault(chip=chip)
        world.pod(f"{name}-0", chips=[chip], of=name).pod(f"{name}-1", "n2", [chip], of=name)
    assert len(world.decide().evict) == 2
