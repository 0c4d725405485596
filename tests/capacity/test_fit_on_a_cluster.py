"""Checks a plan's fit and headroom against what the real kube-scheduler then does."""

import random

import pytest

from tests.support.cluster import RunningPod
from tests.support.objects import annotated, chip_policy, deployment, job, manifest, moved, policy, pool
from tests.support.scheduling import HOSTNAME, ZONE, add_volume, apart, beside, pod_spec, ports, spread, term
from tests.support.seeds import seeds
from tests.support.waiting import until

SCHEDULER = {"scheduler": "default-scheduler"}


def settled(cluster, replicas):
    """The names of the workloads with a pod that the scheduler has given up on."""

    def is_refused(pod):
        return any(
            condition.get("reason") == "Unschedulable" for condition in pod["status"].get("conditions", [])
        )

    def look():
        pods = [pod for pod in cluster.items("pods") if pod["status"]["phase"] != "Failed"]
        ended = len(pods) == replicas and all(is_refused(pod) or cluster.running([pod]) for pod in pods)
        return (
            [{pod["metadata"]["name"].rsplit("-", 2)[0] for pod in pods if is_refused(pod)}]
            if ended
            else None
        )

    return until(look)[0]


def random_cluster(cluster, pick):
    names = [f"npu-{index}" for index in range(pick.randint(2, 4))]
    cluster.add_simulated_nodes(*names)
    if pick.random() < 0.3:
        cluster.patch("node", names[0], {"spec": {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}})
    theirs = pick.randint(0, 3)
    cluster.apply(deployment("theirs", replicas=theirs, chips=pick.choice([1, 2])))
    pods = cluster.until_running(theirs)
    held = {(pod.node, chip) for pod in pods for chip in pod.chips}
    if pick.random() < 0.5 and (names[-1], "Ascend910-7") not in held:
        cluster.fail_at_once(RunningPod("", "", names[-1], ["Ascend910-7"], {}))
        until(lambda: cluster.get("node", names[-1])["status"]["allocatable"]["huawei.com/Ascend910"] == "7")
    return names, theirs


@pytest.mark.parametrize("seed", seeds("FIT_SEEDS", 8, in_make_test=2))
def test_the_scheduler_does_what_the_verdict_says(cli, cluster, repo, seed, record_property):
    pick = random.Random(seed)
    names, theirs = random_cluster(cluster, pick)
    sizes = {
        f"j{index}": (pick.randint(1, 3), pick.choice([1, 1, 2, 2, 3, 4, 8]))
        for index in range(pick.randint(1, 3))
    }
    jobs = (
        job(name, replicas=replicas, chips=chips, faultScheduling="force", **SCHEDULER)
        for name, (replicas, chips) in sizes.items()
    )
    repo.write(
        "a.yaml", pool(names), *jobs, policy(nodeLostAfter=0, gatherFor=0, breaker={"enabled": False})
    ).commit()
    plan = cli.json("plan", repo).expect(1).json
    replicas = theirs + sum(number for number, _ in sizes.values())
    cli("sync", repo).expect(0)
    unplaced, problems = settled(cluster, replicas), plan["fit"]["problems"]
    assert plan["fit"]["fits"] in ("maybe", "no" if unplaced else "yes")
    assert (
        {problem["name"] for problem in problems if problem["certain"]}
        <= unplaced
        <= {problem["name"] for problem in problems}
    )

    now = cli.json("plan", repo).expect(0).json
    assert now["fit"]["fits"] == ("no" if unplaced else "yes")
    record_property("verdicts", f"{plan['fit']['fits']} {plan['headroom']['node']} {now['headroom']['node']}")
    if unplaced:
        return
    # The node whose failure is said to leave a pod unscheduled, or else the fullest.
    losses = (place for loss in now["headroom"]["losses"] if loss["certain"] for place in loss["of"])
    certain = [location["node"] for location in losses if not location["chip"]]
    pods = cluster.until_running(replicas)
    lost = next(iter(certain), None) or max(
        names, key=lambda name: sum(len(pod.chips) for pod in pods if pod.node == name)
    )
    cluster.delete("node", lost)
    for pod in (other for other in pods if other.node == lost):
        cluster.delete("pod", pod.name)
    stranded = settled(cluster, replicas) - {"theirs"}
    assert now["headroom"]["node"] in ("maybe", "no" if stranded else "yes")
    assert plan["headroom"]["node"] != "yes" or not stranded


def constrained(cluster, pick, name, others):
    """A Deployment with one or two random constraints."""
    body = deployment(name, moved("force"), replicas=pick.randint(1, 4), chips=pick.choice([1, 2, 4]))
    spec, keys = pod_spec(body), [HOSTNAME, ZONE]
    for feature in pick.sample(
        ["affinity", "anti-affinity", "spread", "spread", "port"], pick.choice([1, 1, 2])
    ):
        selected = pick.choice([[name], [name], [pick.choice(others)], [name, *others]])
        by_revision = pick.choice([{}, {}, {"matchLabelKeys": ["pod-template-hash"]}])
        if feature == "port":
            spec["containers"][0] |= ports(8000, hostIP=pick.choice(["", "127.0.0.1", "127.0.0.2"]))
        elif feature == "spread":
            policy = pick.choice(["Honor", "Ignore"])
            spec["topologySpreadConstraints"] = [
                spread(key, *selected, maxSkew=pick.choice([1, 1, 2]), nodeTaintsPolicy=policy, **by_revision)
                for key in pick.sample(keys, pick.choice([1, 1, 2]))
            ]
        else:
            kind = beside if feature == "affinity" else apart
            spec["affinity"] = spec.get("affinity", {}) | kind(
                term(pick.choice(keys), *selected, **by_revision)
            )
    if name == "a" and pick.random() < 0.3:
        mode = pick.choice(["ReadWriteOnce", "ReadWriteMany"])
        spec |= add_volume(cluster, *pick.choice([(HOSTNAME, "npu-0"), (ZONE, "x")]), mode=mode)
    return body


def check_verdict(cluster, answer, replicas):
    if answer == "yes":
        cluster.until_running(replicas)
    unplaced = settled(cluster, replicas)
    assert unplaced or answer != "no"
    return unplaced


@pytest.mark.parametrize("seed", seeds("FIT_SEEDS", 8, in_make_test=1))
def test_the_scheduler_does_what_is_said_of_affinity_spread_ports_and_volumes(
    cli, cluster, repo, seed, record_property
):
    pick = random.Random(seed)
    names = [f"npu-{index}" for index in range(pick.randint(2, 4))]
    cluster.add_simulated_nodes(*names)
    for name in names:
        cluster.patch("node", name, {"metadata": {"labels": {ZONE: pick.choice("xy")}}})
    cluster.apply(deployment("theirs", chips=pick.choice([0, 4, 8]), nodeSelector={HOSTNAME: names[-1]}))
    cluster.until_running(1)
    ours = "ab"[: pick.randint(1, 2)]
    bodies = [constrained(cluster, pick, name, ["theirs", *ours.replace(name, "")]) for name in ours]
    replicas = 1 + sum(body["spec"]["replicas"] for body in bodies)
    before = cli.json("plan", repo.write("a.yaml", *bodies)).expect(1).json
    record_property("verdicts", before["fit"]["fits"])
    cli("sync", repo).expect(0)
    if check_verdict(cluster, before["fit"]["fits"], replicas):
        return

    # A lost node keeps its Node object, and gets a taint. The node of `theirs` stays.
    headroom = cli.json("plan", repo).expect(0).json["headroom"]
    lost = pick.choice(names[:-1])
    losses = [loss for loss in headroom["losses"] if {"node": lost, "chip": None} in loss["of"]]
    answer = next(("no" if loss["certain"] else "maybe" for loss in losses), "yes")
    record_property("verdicts", f"after a loss {answer}")
    cluster.patch("node", lost, {"spec": {"taints": [{"key": "lost", "effect": "NoSchedule"}]}})
    for pod in cluster.until_running(replicas):
        if pod.node == lost:
            cluster.delete("pod", pod.name)
    for name in names:  # makes the scheduler retry a first pod whose anchor has gone
        cluster.patch("node", name, {"metadata": {"labels": {"retry": "now"}}})
    stranded = check_verdict(cluster, answer, replicas)
    assert before["headroom"]["node"] != "yes" or not stranded


def test_a_rolling_update_that_is_said_to_stall_does_and_its_fix_works(cli, cluster, repo):
    def declare(version, **strategy):
        web = deployment(replicas=2, chips=4, pod_labels={"v": version})
        web["spec"] |= {"strategy": {"rollingUpdate": strategy}} if strategy else {}
        return repo.write("a.yaml", web)

    cluster.add_simulated_nodes("npu-1")
    cli("sync", declare("1"), "--wait").expect(0)
    plan = cli.json("plan", declare("2")).expect(1).json
    assert [(problem["problem"], problem["certain"]) for problem in plan["fit"]["problems"]] == [
        ("stalled", True)
    ]
    assert [
        (impact["effect"], impact["pods"], impact["chips"], impact["nodes"]) for impact in plan["impact"]
    ] == [("restarts", 2, 8, 1)]
    assert cli.json("plan", declare("2", maxSurge=0, maxUnavailable=1)).json["fit"]["fits"] == "yes"
    cli("sync", repo, "--wait").expect(0)
    cli("sync", declare("3")).expect(0)
    assert settled(cluster, 3) == {"web"}
    assert cli.json("plan", repo).expect(0).json["fit"]["fits"] == "no"


def test_a_rollout_that_also_grows_needs_its_surge_beyond_the_new_size(cli, cluster, repo):
    cluster.add_simulated_nodes("npu-1")
    cli(
        "sync", repo.write("a.yaml", deployment(replicas=3, chips=2, pod_labels={"v": "1"})), "--wait"
    ).expect(0)
    grown = deployment(replicas=4, chips=2, pod_labels={"v": "2"})
    grown["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    fit = cli.json("plan", repo.write("a.yaml", grown)).expect(1).json["fit"]
    assert [problem["problem"] for problem in fit["problems"]] == ["stalled"]
    cli("sync", repo).expect(0)
    assert settled(cluster, 5) == {"web"}


def test_a_rollout_that_also_grows_first_gets_more_of_its_old_pods(cli, cluster, repo):
    cluster.add_simulated_nodes("npu-1")
    cli("sync", repo.write("a.yaml", deployment(replicas=1, chips=4)), "--wait").expect(0)
    fit = cli.json("plan", repo.write("a.yaml", deployment(replicas=2, chips=1))).expect(1).json["fit"]
    assert [problem["problem"] for problem in fit["problems"]] == ["stalled"]


@pytest.mark.parametrize("seed", seeds("FIT_SEEDS", 4, in_make_test=1))
def test_the_scheduler_does_finish_the_rollouts_that_are_said_to_fit(
    cli, cluster, repo, seed, record_property
):
    def declare(version):
        bodies = [
            deployment(
                name, replicas=pick.randint(1, 3), chips=pick.choice([1, 2, 2, 4]), pod_labels={"v": version}
            )
            for name in "ab"
        ]
        for body in bodies:
            rolling = [
                {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": 1 - surge}} for surge in (0, 1)
            ]
            body["spec"]["strategy"] = pick.choice([{}, {"type": "Recreate"}, *rolling])
        return repo.write("a.yaml", *bodies), sum(body["spec"]["replicas"] for body in bodies)

    pick = random.Random(seed)
    cluster.add_simulated_nodes("npu-1", "npu-2", chips=6)
    while cli.json("plan", declare("1")[0]).json["fit"]["fits"] != "yes":
        pass
    cli("sync", repo, "--wait").expect(0)
    _, replicas = declare("2")
    answer = cli.json("plan", repo).expect(1).json["fit"]["fits"]
    record_property("verdicts", answer)
    wait = ["--wait", "--timeout", "60s"] if answer == "yes" else []
    cli("sync", repo, *wait).expect(0)
    if answer == "yes":
        assert {pod.labels["v"] for pod in cluster.until_running(replicas)} == {"2"}
    elif answer == "no":
        until(lambda: "Unschedulable" in str(cluster.items("pods")))


@pytest.mark.parametrize("seed", seeds("FIT_SEEDS", 4, in_make_test=0))
def test_the_scheduler_does_finish_the_rollouts_that_fit_their_constraints(
    cli, cluster, repo, seed, record_property
):
    pick = random.Random(seed)
    for index, zone in enumerate("xxyy"):
        cluster.add_simulated_nodes(f"npu-{index}", chips=pick.choice([4, 8, 8]))
        cluster.patch("node", f"npu-{index}", {"metadata": {"labels": {ZONE: zone}}})
    body = constrained(cluster, pick, "web", ["web"])
    while cli.json("plan", repo.write("a.yaml", body)).json["fit"]["fits"] != "yes":
        body = constrained(cluster, pick, "web", ["web"])
    cli("sync", repo, "--wait").expect(0)
    body["spec"]["template"]["metadata"]["labels"]["v"] = "2"
    answer = cli.json("plan", repo.write("a.yaml", body)).expect(1).json["fit"]["fits"]
    record_property("verdicts", answer)
    cli("sync", repo, *(["--wait", "--timeout", "60s"] if answer == "yes" else [])).expect(0)
    if answer == "yes":
        assert {pod.labels["v"] for pod in cluster.until_running(body["spec"]["replicas"])} == {"2"}
    elif answer == "no":
        assert settled(cluster, body["spec"]["replicas"] + 1) == {"web"}


def test_a_new_replica_is_of_the_same_revision_as_the_running_ones(cli, cluster, repo):
    def declare(replicas):
        one_per_node = apart(term(HOSTNAME, "web", matchLabelKeys=["pod-template-hash"]))
        return repo.write("a.yaml", deployment(replicas=replicas, chips=1, affinity=one_per_node))

    cluster.add_simulated_nodes("npu-1")
    cli("sync", declare(1), "--wait").expect(0)
    assert cli.json("plan", declare(2)).json["fit"]["fits"] == "no"
    cli("sync", repo).expect(0)
    assert settled(cluster, 2) == {"web"}


def test_what_it_does_not_check_is_never_said_to_fit(cli, cluster, repo):
    def problems(*documents):
        plan = cli.json("plan", repo.write("a.yaml", *documents)).expect(1).json
        assert plan["fit"]["fits"] == ("maybe" if plan["fit"]["problems"] else "yes")
        return " ".join(problem["message"] for problem in plan["fit"]["problems"])

    cluster.add_simulated_nodes("npu-1")
    assert problems(deployment(chips=1)) == ""
    assert "volumes" in problems(
        deployment(chips=1, volumes=[{"name": "m", "persistentVolumeClaim": {"claimName": "m"}}])
    )
    assert "the scheduler hami" in problems(deployment(chips=1, schedulerName="hami"))
    assert "ResourceQuota" in problems(
        deployment(chips=1), manifest("v1", "ResourceQuota", "q", spec={"hard": {"pods": "0"}})
    )
    waived = deployment(metadata=annotated(our_allow="fit"), chips=9)
    result = cli.json("plan", repo.write("a.yaml", waived))
    assert (result.json["fit"]["fits"], result.rules) == ("no", [])


def test_an_account_that_may_only_get_claims_and_volumes_still_gets_a_definite_fit(
    cli, cluster, repo, tmp_path, monkeypatch
):
    name, rbac = cluster.namespace, "rbac.authorization.k8s.io"
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    cluster.apply(
        manifest(
            "v1",
            "PersistentVolume",
            name,
            spec=common | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/m"}},
        )
    )
    until(lambda: cluster.get("persistentvolume", name)["status"]["phase"] == "Available")
    claim = common | {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
    listed = ["nodes", "pods", "configmaps", "secrets", "namespaces", "resourcequotas"]
    groups = [
        "apps",
        "batch",
        "policy",
        "autoscaling",
        "batch.volcano.sh",
        "scheduling.volcano.sh",
        "mindxdl.gitee.com",
        "leaderworkerset.x-k8s.io",
    ]
    rules = [
        {"apiGroups": [""], "resources": ["persistentvolumeclaims", "persistentvolumes"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": listed, "verbs": ["get", "list"]},
        {"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list", "create", "patch"]},
    ]
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": name}
    cluster.apply(
        manifest("v1", "PersistentVolumeClaim", "m", spec=claim),
        manifest(f"{rbac}/v1", "ClusterRole", name, rules=rules),
        manifest(
            f"{rbac}/v1", "ClusterRoleBinding", name, roleRef=role, subjects=[{"kind": "User", "name": name}]
        ),
    )
    cluster.add_simulated_nodes("npu-1")
    until(lambda: cluster.get("pvc", "m")["status"]["phase"] == "Bound")
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig_as(name, tmp_path)))
    repo.write(
        "a.yaml", deployment(chips=1, volumes=[{"name": "m", "persistentVolumeClaim": {"claimName": "m"}}])
    )
    assert cli.json("plan", repo).expect(1).json["fit"]["fits"] == "yes"


def test_a_changed_policy_shows_the_moves_and_isolations_that_it_would_cause(cli, cluster, repo):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    repo.write("a.yaml", pool(), job(replicas=2, **SCHEDULER)).commit()
    cli("sync", repo).expect(0)
    victim, other = cluster.until_running(2)
    cluster.fail_at_once(victim)
    until(lambda: "stays on" in cli("plan", repo).err)
    assert cli.json("plan", repo).json["policyPreview"] is None

    repo.write(
        "b.yaml",
        policy(mode="grace"),
        chip_policy(hold=[{"node": other.node, "chip": 7, "reason": "suspect"}]),
    )
    preview = cli.json("plan", repo).expect(1).json["policyPreview"]
    assert victim.name in [move["pod"] for move in preview["moves"]]
    assert (other.node, "Ascend910-7") in [
        (isolation["node"], isolation["chip"]) for isolation in preview["isolations"]
    ]
    assert f"isolates {other.node} Ascend910-7: suspect" in cli("plan", repo).out
    assert victim in cluster.running()
