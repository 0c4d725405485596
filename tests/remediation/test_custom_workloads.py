"""Which pods are evicted after a fault, for the workload kinds of other projects."""

import pytest

from tests.support import workload_kinds as kinds
from tests.support.objects import batch_job, manifest, moved, replicated
from tests.support.workload_kinds import owned, reference
from tests.support.world import World

KTHENA, RAY, RBG = "modelserving.volcano.sh/", "ray.io/", "rbg.workloads.x-k8s.io/"
INFER, JOBSET, LWS = "infer.huawei.com/", "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/"
POD_SET = "stormservice.orchestration.aibrix.ai/podset-name"
NO_RETRY = {"backoffLimit": 0}


def with_pods(world, pods):
    """Add pods, given by name as an owner and labels, and fail the chip of the first."""
    for chip, (name, (owner, labels)) in enumerate(pods.items()):
        world.pod(name, "n1", [chip], of=owner, labels=labels)
    return world.fault()


def evicted(world):
    return world.step() + world.step(5)


def unwatched(kind, name):
    return reference(manifest("example.com/v1", kind, name))


def kthena(policy=None, extra_labels=None, **spec):
    def pod(group, role, index):
        labels = {"name": "w", "group-name": f"w-{group}", "role": role, "role-id": f"{role}-{index}"}
        return "w", {KTHENA + key: value for key, value in labels.items()} | (extra_labels or {})

    pods = {"a": pod(0, "prefill", 0), "b": pod(0, "prefill", 0), "c": pod(0, "prefill", 1)}
    pods |= {"d": pod(0, "decode", 0), "e": pod(1, "prefill", 0)}
    return with_pods(World(policy=policy).add(kinds.model_serving(**spec)), pods)


def aibrix(policy=None, first="prefill"):
    service = kinds.storm_service()
    world = World(policy=policy).add(service).add(owned(kinds.role_set(), service, "set"), ours=False)
    pod_sets = [(unwatched("PodSet", name), {"roleset-name": "set", POD_SET: name}) for name in "ppq"]
    single = [("set", {"roleset-name": "set"})] * 2
    return with_pods(
        world, dict(zip("abcde", pod_sets + single if first == "prefill" else single + pod_sets, strict=True))
    )


def ray(body, first="large", policy=None, has_indexes=True, status=None):
    world, cluster = World(policy=policy).add(body, status=status or {}), "w"
    if body["kind"] != "RayCluster":
        cluster = "w-x7k2p"
        world.add(owned(kinds.ray_cluster(), body, cluster), ours=False)

    def worker(group, index):
        labels = {f"{RAY}cluster": cluster, f"{RAY}node-type": "worker", f"{RAY}group": group}
        labels |= {f"{RAY}serve": "true"} if body["kind"] == "RayService" else {}
        return cluster, labels | ({f"{RAY}worker-group-replica-index": index} if has_indexes else {})

    groups = {
        "large": [worker("large", "0"), worker("large", "0"), worker("large", "1")],
        "small": [worker("small", "0"), worker("small", "1")],
        "head": [(cluster, {f"{RAY}cluster": cluster, f"{RAY}node-type": "head"})],
    }
    pods = [*groups.pop(first), *(pod for group in groups.values() for pod in group)]
    return with_pods(world, dict(zip("abcdef", pods, strict=True)))


def pytorch(**settings):
    return with_pods(World().add(kinds.pytorch_job(**settings)), dict.fromkeys("abc", ("w", {})))


def mpi(failed=0, **settings):
    job = kinds.mpi_job(**settings)
    launcher = owned(batch_job("launcher", replicas=1), job, "launcher")
    world = World().add(job).add(launcher, ours=False, status={"failed": failed})
    return with_pods(world, {"a": ("w", {}), "b": ("w", {}), "launcher-x": ("launcher", {})})


def jobs(job=None, policy=None, status=None, failed=0, **failure_policy):
    job_set = kinds.job_set(job=job, **({"failurePolicy": failure_policy} if failure_policy else {}))
    world = World(policy=policy).add(job_set, status=status or {})
    for name in "xy":
        world.add(owned(batch_job(name, **(job or {})), job_set, name), ours=False, status={"failed": failed})
    pods = [(name, {f"{JOBSET}jobset-name": "w", f"{JOBSET}job-key": name}) for name in "xxyy"]
    return with_pods(world, dict(zip("abcd", pods, strict=True)))


def rbg(role="prefill", policy=None):
    def pod(instance):
        labels = {f"{RBG}group-name": "w", f"{RBG}role-name": role, f"{RBG}role-instance-name": instance}
        return unwatched("RoleInstance", instance), labels

    pods = {"a": pod("0"), "b": pod("0" if role == "prefill" else "2"), "c": pod("1")}
    return with_pods(World(policy=policy).add(kinds.role_based_group()), pods)


def rbg_of_leader_worker_sets(**pattern):
    group = kinds.role_based_group(**pattern)
    world = World().add(group).add(owned(kinds.leader_worker_set(), group, "set"), ours=False)
    labels = {f"{RBG}group-name": "w", f"{RBG}role-name": "prefill", f"{LWS}name": "set"}
    pods = [(unwatched("StatefulSet", index), labels | {f"{LWS}group-index": index}) for index in "001"]
    return with_pods(world, dict(zip("abc", pods, strict=True)))


def infer(policy=None, role_labels=None, pod_labels=None, instance_metadata=None):
    services = kinds.infer_service_set(labels=role_labels)
    world = World(policy=policy).add(services).add(owned(kinds.infer_service(), services, "w-0"), ours=False)
    pods = {}
    for name, index in zip("abc", "001", strict=True):
        metadata = {"ownerReferences": [unwatched("InstanceSet", "prefill")], **(instance_metadata or {})}
        world.add(replicated("StatefulSet", f"prefill-{index}", metadata), ours=False)
        labels = {"inferservice-name": "w-0", "instanceset-name": "prefill", "instanceset-index": index}
        labels = {INFER + key: value for key, value in (labels | {"ascend-infer-operator": "true"}).items()}
        pods[name] = f"prefill-{index}", labels | (pod_labels or {})
    return with_pods(world, pods)


def argo(policy=None):
    rollout = kinds.rollout()
    world = (
        World(policy=policy)
        .add(rollout)
        .add(owned(replicated("ReplicaSet", "rs"), rollout, "rs"), ours=False)
    )
    return with_pods(world, dict.fromkeys("abc", ("rs", {})))


def kserve(labels):
    service = manifest("serving.kserve.io/v1beta1", "InferenceService", "w")
    world = World(policy={"mode": "grace"})
    for name in ("head", "workers", "transformer"):
        world.add(owned(replicated("Deployment", name), service, name), ours=False)
    labels = {"serving.kserve.io/inferenceservice": "w", "component": "predictor", **labels}
    other = ("transformer", {"serving.kserve.io/inferenceservice": "w", "component": "transformer"})
    return with_pods(
        world, {"a": ("workers", labels), "b": ("workers", labels), "c": ("head", labels), "d": other}
    )


def served_by(api_version, kind, inner, labels):
    world = World(policy={"mode": "grace"}).add(
        owned(inner, manifest(api_version, kind, "w"), "in"), ours=False
    )
    return with_pods(world, {name: ("in", own) for name, own in zip("abc", labels, strict=True)})


GROUPS = [{f"{LWS}name": "in", f"{LWS}group-index": index} for index in "001"]
OME, KSERVE_LLM = (
    ("ome.io/v1beta1", "InferenceService"),
    ("serving.kserve.io/v1alpha2", "LLMInferenceService"),
)
IGNORE_LIMIT = [{"name": "ignore", "action": "RestartJobSetAndIgnoreMaxRestarts"}]
FAIL_ON_EVICTION = {"rules": [{"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}]}

# For each case: the evicted pods, and the number of pods that restart.
MOVES = {
    "Kthena restarts the role's replica": (kthena, "a", 2),
    "Kthena restarts the serving group": (lambda: kthena(recoveryPolicy="ServingGroupRecreate"), "a", 4),
    "Kthena sets LeaderWorkerSet's labels": (lambda: kthena(extra_labels={f"{LWS}name": "w"}), "a", 2),
    "AIBrix PodSet": (aibrix, "ab", 2),
    "AIBrix single pod": (lambda: aibrix(first="decode"), "a", 1),
    "Ray replica of two hosts": (lambda: ray(kinds.ray_cluster()), "a", 2),
    "Ray without replica labels": (lambda: ray(kinds.ray_cluster(), has_indexes=False), "a", 1),
    "Ray single worker": (lambda: ray(kinds.ray_cluster(), "small"), "a", 1),
    "Ray head": (lambda: ray(kinds.ray_cluster(), "head"), "a", 1),
    "RayService": (lambda: ray(kinds.ray_service()), "a", 2),
    "RayJob worker": (lambda: ray(kinds.ray_job(backoffLimit=2), "small"), "a", 1),
    "PyTorchJob": (pytorch, "abc", 3),
    "MPIJob with its launcher": (mpi, ["a", "b", "launcher-x"], 3),
    "JobSet whose Jobs retry": (jobs, "abcd", 4),
    "JobSet that restarts": (lambda: jobs(NO_RETRY, maxRestarts=3), "a", 4),
    "JobSet that restarts one Job": (
        lambda: jobs(NO_RETRY, maxRestarts=3, rules=[{"name": "restart", "action": "RestartJob"}]),
        "a",
        2,
    ),
    "JobSet that restarts without a limit": (lambda: jobs(NO_RETRY, rules=IGNORE_LIMIT), "a", 4),
    "JobSet that restarts spent Jobs": (lambda: jobs(failed=5, maxRestarts=3), "abcd", 4),
    "JobSet with a rule for evictions": (
        lambda: jobs(
            {"podFailurePolicy": FAIL_ON_EVICTION},
            rules=[
                {**IGNORE_LIMIT[0], "onJobFailureReasons": ["PodFailurePolicy"]},
                {"name": "fail", "action": "FailJobSet"},
            ],
        ),
        "a",
        4,
    ),
    "RoleBasedGroup instance": (rbg, "ab", 2),
    "RoleBasedGroup single pod": (lambda: rbg("decode"), "a", 1),
    "RoleBasedGroup through LeaderWorkerSet": (rbg_of_leader_worker_sets, "a", 2),
    "the same without restarts": (lambda: rbg_of_leader_worker_sets(restartPolicy="None"), "ab", 2),
    "InferServiceSet": (infer, "ab", 2),
    "InferServiceSet with gangs": (lambda: infer(role_labels={f"{INFER}gang-schedule": "true"}), "a", 2),
    "Rollout": (argo, "a", 1),
    "CloneSet": (lambda: with_pods(World().add(kinds.clone_set()), dict.fromkeys("abc", ("w", {}))), "a", 1),
    "KServe on one node": (lambda: kserve({}), "a", 1),
    "KServe with workerSpec": (lambda: kserve({"isvc.generation": "1"}), "abc", 3),
    "KServe's LLM service": (lambda: served_by(*KSERVE_LLM, kinds.leader_worker_set(), GROUPS), "a", 2),
    "OME on one node": (
        lambda: served_by(*OME, replicated("Deployment", "in", replicas=3), [{}] * 3),
        "a",
        1,
    ),
    "OME on several": (lambda: served_by(*OME, kinds.leader_worker_set(), GROUPS), "a", 2),
    "OME with Ray": (lambda: served_by(*OME, kinds.ray_cluster(), [{f"{RAY}cluster": "in"}] * 3), "abc", 3),
}


@pytest.mark.parametrize(("build", "pods", "restarted"), MOVES.values(), ids=MOVES)
def test_one_pod_is_evicted_if_the_controller_restarts_its_group_and_otherwise_all(build, pods, restarted):
    world = build()
    assert evicted(world) == list(pods)
    assert (world.move().group.size if world.move().group else 1) == restarted


@pytest.mark.parametrize("build", [build for build, _, _ in MOVES.values()], ids=MOVES)
def test_a_move_ends_when_the_group_is_ready_again_and_nothing_is_evicted_twice(build):
    world = build()
    evicted(world)
    group = world.move().group
    names = [
        name
        for name, pod in world.pods.items()
        if (group.labels.items() <= pod.labels.items() if group else name == "a")
    ]
    world.now += 5
    for chip, name in enumerate(names):
        old = world.pods[name]
        assert {move.state for move in world.ledger.open_moves} == {"issued"}
        owner = {"apiVersion": old.owner.api_version, "kind": old.owner.key.kind, "name": old.owner.key.name}
        world.replace(name, name, "n2", [chip], of=owner | {"uid": old.owner.uid}, labels=old.labels)
        assert world.step() == []
    assert {(move.state, move.replacement) for move in world.ledger.moves} == {
        ("done", move.pod) for move in world.ledger.moves
    }


NO_HEAD_RESTART = {
    "annotations": {**kinds.GRACE["annotations"], f"{RAY}disable-provisioned-head-restart": "true"}
}
FAIL_RULE = {"name": "fail", "action": "FailJobSet", "onJobFailureMessagePatterns": ["limit"]}
FATAL = {
    "PyTorchJob with Never": (lambda: pytorch(restart_policy="Never"), "restartPolicy Never"),
    "PyTorchJob with ExitCode": (lambda: pytorch(restart_policy="ExitCode"), "restartPolicy ExitCode"),
    "PyTorchJob without retries": (lambda: pytorch(backoffLimit=0), "backoffLimit is 0"),
    "MPIJob whose launcher has one retry": (lambda: mpi(failed=5), "Job/launcher would have used 6 of 6"),
    "the older MPIJob": (lambda: mpi(version="v1"), "use kubeflow.org/v2beta1"),
    "JobSet without a failurePolicy": (lambda: jobs(NO_RETRY), "set failurePolicy.maxRestarts"),
    "JobSet whose Jobs are spent": (lambda: jobs(failed=4), "Job/x would have used 6 of 6"),
    "JobSet with maxRestarts 0": (lambda: jobs(NO_RETRY, maxRestarts=0), "1 of 0 retries (maxRestarts)"),
    "JobSet at its last restart": (
        lambda: jobs(NO_RETRY, status={"restartsCountTowardsMax": 2}, maxRestarts=3),
        "3 of 3 retries (maxRestarts)",
    ),
    "JobSet with a rule that may fail it": (
        lambda: jobs(NO_RETRY, maxRestarts=3, rules=[FAIL_RULE]),
        "FailJobSet",
    ),
    "RayJob head": (lambda: ray(kinds.ray_job(), "head"), "loses its head pod"),
    "Ray head that is not replaced": (
        lambda: ray(kinds.ray_cluster(metadata=NO_HEAD_RESTART), "head"),
        "head pod",
    ),
}


@pytest.mark.parametrize(("build", "reason"), FATAL.values(), ids=FATAL)
def test_no_eviction_is_made_that_would_fail_the_job(build, reason):
    world = build()
    assert (evicted(world), world.move().state) == ([], "blocked")
    assert reason in world.move().reason


def test_a_pod_that_kthena_would_not_replace_is_only_reported():
    world = kthena(recoveryPolicy="None")
    assert (evicted(world), world.rules) == ([], ["not-moved"])
    assert "set recoveryPolicy to RoleRecreate" in world.decide().findings[0].message


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"pod_labels": {"fault-scheduling": "external-force"}}, "the Infer Operator handles the faults"),
        ({"instance_metadata": moved("off")}, 'of StatefulSet/prefill-0 says "off"'),
        ({"instance_metadata": {"labels": {"fault-scheduling": "off"}}}, 'says "off"'),
    ],
)
def test_an_inner_workload_or_another_evictor_keeps_a_pod_from_being_evicted(settings, reason):
    world = infer(**settings)
    assert evicted(world) == []
    assert reason in world.decide().findings[0].message


@pytest.mark.parametrize(
    ("build", "pods"),
    [
        (aibrix, "ab"),
        (rbg, "ab"),
        (infer, "ab"),
        (lambda policy: rbg("decode", policy), "a"),
        (lambda policy: jobs(policy=policy), "ab"),
    ],
)
def test_group_by_owner_means_the_nearest_owner(build, pods):
    assert evicted(build(policy={"groupBy": "owner"})) == list(pods)


def without_permission(world):
    for uid, workload in list(world.workloads.items()):
        if workload.kind.is_custom_resource:
            world.unread_kinds.add(world.workloads.pop(uid).key.group_kind)
    return world


UNREAD = [aibrix, rbg, argo, jobs, lambda policy: ray(kinds.ray_cluster(), policy=policy)]


@pytest.mark.parametrize("build", [kthena, *UNREAD])
def test_a_kind_that_cannot_be_listed_is_reported_with_the_fix(build):
    world = without_permission(build(policy={"mode": "grace"}))
    assert evicted(world) == []
    assert "apply the output of reconciler install again" in world.decide().findings[0].message


@pytest.mark.parametrize("build", UNREAD)
def test_a_policy_that_names_the_group_works_without_permission_to_list_the_kind(build):
    assert evicted(without_permission(build(policy={"mode": "grace", "groupBy": "pod"}))) == ["a"]


@pytest.mark.parametrize("build", [pytorch, mpi, infer, kthena])
def test_no_policy_evicts_the_pods_of_a_job_or_an_operator_that_cannot_be_read(build):
    world = without_permission(build())
    world.policies = [{"mode": "grace", "groupBy": "pod"}]
    assert (evicted(world), world.rules) == ([], ["not-moved"])
