"""The rule `tensor-parallel`, on the forms that vLLM's commands take."""

import copy
import json

import pytest

from reconciler.api.documents import Manifest
from reconciler.core.findings import Location
from reconciler.desired.rules.checks.tensor_parallel import check_workload
from reconciler.workloads.declared import DeclaredWorkload
from tests.support import workload_kinds as kinds
from tests.support.objects import CHIP, acjob, job, places, pod_template, pool, replicated

SERVE = "vllm serve /model"
RAY_HEAD, RAY_WORKER = "ray start --head; ", "ray start --address=$LWS_LEADER_ADDRESS:6379 --block"


def pod(run, chips, resource=CHIP, **container):
    """`run` is a script, or the container's command."""
    template = pod_template(chips, resource=resource)
    command = {"command": ["sh", "-c"], "args": [run]} if isinstance(run, str) else {"command": run}
    template["spec"]["containers"][0] |= command | container
    return template


def single(run, chips, **options):
    return replicated("Deployment", "w", template=pod(run, chips, **options))


def group(leader, worker=None, size=2, chips=8):
    templates = {"leaderTemplate": pod(leader, chips)} if worker else {}
    return kinds.leader_worker_set(size=size, workerTemplate=pod(worker or leader, chips), **templates)


def env(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


def messages(body):
    workload = DeclaredWorkload.of(Manifest(body, Location("a.yaml", 1)))
    return [finding.message for finding in check_workload(workload, None)] if workload else []


def verdict(body):
    return [("idle" if " idle;" in message else "short") for message in messages(body)]


# Each of these needs four chips.
FOUR_CHIPS = {
    "a list": (["vllm", "serve", "m", "--tensor-parallel-size", "4"], {}),
    "command and args": (["/usr/bin/vllm", "serve"], {"args": ["m", "--tensor-parallel-size", 4]}),
    "a module": (["python3", "-u", "-m", "vllm.entrypoints.openai.api_server", "-tp=4"], {}),
    "args only": (None, {"args": ["vllm", "serve", "m", "-tp", "4"]}),
    "a script in args": (None, {"args": ["bash", "-lc", f"{SERVE} -tp 4"]}),
    "an entry point": (None, {"image": "example.com/vllm-ascend:1", "args": ["m", "-tp", "4"]}),
    "an entry point with a default": (None, {"image": "vllm/vllm-openai:1", "args": ["--model=m", "-pp=4"]}),
    "underscores": (f"{SERVE} --tensor_parallel_size=4", {}),
    "an abbreviation": (f"{SERVE} --tensor-parallel 4", {}),
    "the last flag": (f"{SERVE} -tp 1 --tensor-parallel-size 4", {}),
    "lines and comments": (f"# {SERVE} -tp 1\necho {SERVE} -tp 16\n{SERVE} \\\n  -tp 4  # or 8\n", {}),
    "wrappers": (f"A=1 exec numactl -N 0 {SERVE} -tp 4 2>&1 | tee log", {}),
    "the kubelet's variable": (["vllm", "serve", "m", "-tp=$(TP)"], env(TP="4")),
    "the kubelet's variable in a script": (f"{SERVE} -tp $(TP)", env(TP="4")),
    "the shell's variable": (f'source /cann/set_env.sh; {SERVE} -tp "${{TP}}"', env(TP="4")),
    "the script's variable": (f"export TP=4\n{SERVE} -tp $TP", env(TP="1")),
    "flags in a variable": (f"{SERVE} $FLAGS", env(FLAGS="-tp 2 -pp 2")),
    "other unknown values": ("vllm serve $MODEL --host $IP --api-key $KEY -tp 4", {}),
    "a pipeline": (f"{SERVE} -tp 2 --pipeline-parallel-size 2", {}),
    "context parallelism": (f"{SERVE} -tp 2 -pcp 2 --decode-context-parallel-size 2", {}),
    "data parallelism": (f"{SERVE} -tp 2 --data-parallel-size 2 --enable-expert-parallel", {}),
    "local ranks": (f"{SERVE} -tp 2 -dp 16 --data-parallel-size-local 2", {}),
    "local ranks of an unknown number": (f"{SERVE} -tp 2 -dp $ALL -dpl 2", {}),
    "one rank": (f"{SERVE} -tp 4 -dp 8 --data-parallel-rank $RANK", {}),
    "several nodes": (f"{SERVE} -tp 4 -pp 3 --nnodes 3 --node-rank $RANK", {}),
    "several nodes with ranks": (f"{SERVE} -tp 2 -dp 4 --nnodes 2", {}),
    "a draft model": (f"""{SERVE} -tp 4 --speculative-config '{{"draft_tensor_parallel_size": 1}}'""", {}),
    "a local Ray cluster": (f"{SERVE} -tp 4 --distributed-executor-backend ray", {}),
    "one after the other": (f"{SERVE} -tp 4; {SERVE} -tp 4", {}),
    "branches": (f"if [ $RANK = 0 ]; then {SERVE} -tp 4; else {SERVE} -tp 4 --headless; fi", {}),
}


@pytest.mark.parametrize(("run", "container"), FOUR_CHIPS.values(), ids=FOUR_CHIPS)
def test_a_server_needs_exactly_its_chips(run, container):
    assert [verdict(single(run, chips, **container)) for chips in (3, 4, 5)] == [["short"], [], ["idle"]]


UNKNOWN_SIZE = {
    "a script in the image": (["/start-vllm.sh", "--tensor-parallel-size", "4"], {}),
    "another server": (
        ["python3", "-m", "sglang.launch_server", "--tensor-parallel-size", "4"],
        env(A="vllm"),
    ),
    "another image": (None, {"args": ["--tensor-parallel-size", "4"], "name": "vllm"}),
    "an entry point that may add sizes": (None, {"image": "example.com/vllm:1", "args": ["--model=m"]}),
    "another subcommand": ("vllm bench throughput -tp 4", {}),
    "an undeclared variable": (f"{SERVE} -tp $TP", {}),
    "a variable from elsewhere": (f"{SERVE} -tp $(TP)", {"env": [{"name": "TP", "valueFrom": {"a": 1}}]}),
    "more flags": (f"{SERVE} -tp 4 --enforce-eager $EXTRA", {}),
    "all flags in an array": ('A=(m -tp 4); vllm serve "${A[@]}"', {}),
    "a file": (f"{SERVE} -tp 4 --config /etc/vllm.yaml", {}),
    "a flag and its value in one argument": (["vllm", "serve", "m", "--tensor-parallel-size 4"], {}),
    "a loop": (f"for i in 0 1; do {SERVE} -tp 4 & done; wait", {}),
    "an unknown data-parallel size": (f"{SERVE} -tp 4 -dp $DP", {}),
    "an API server without ranks": (f"{SERVE} -tp 4 -dp 2 -dpl 0", {}),
    "another launcher": (f"{SERVE} -tp 4 --distributed-executor-backend external_launcher", {}),
    "a dynamic vNPU": (f"{SERVE} -tp 4", {"resource": "huawei.com/npu-core"}),
    "other hardware": (f"{SERVE} -tp 4", {"resource": "nvidia.com/gpu"}),
}


@pytest.mark.parametrize(("run", "container"), UNKNOWN_SIZE.values(), ids=UNKNOWN_SIZE)
def test_nothing_is_said_if_the_size_is_unknown(run, container):
    assert [messages(single(run, chips, **container)) for chips in (2, 16)] == [[], []]


@pytest.mark.parametrize("resource", ["huawei.com/Ascend910B3", "huawei.com/ascend-1980"])
def test_the_chips_of_other_stacks_count_but_their_memory_does_not(resource):
    limits = {"resources": {"limits": {resource: 2, "huawei.com/Ascend910B3-memory": 32768}}}
    assert [verdict(single(f"{SERVE} -tp {size}", 2, **limits)) for size in (2, 4)] == [[], ["short"]]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"{SERVE} -tp 2 & {SERVE} -tp 2 & wait", []),
        (f"{SERVE} -tp 4 & {SERVE} -tp 4", []),  # they share the chips
        (f"{SERVE} -tp 2 & {SERVE}", ["idle"]),
        (f"{SERVE} -tp 8 & {SERVE} -tp $TP", ["short"]),
        (f"{SERVE} -tp 2 & {SERVE} -tp $TP", []),
        (f"python3 embed.py & {SERVE} -tp 2", []),
        (f"if big; then {SERVE} -tp 8; else {SERVE} -tp 4; fi", []),
        (f"{RAY_HEAD}{SERVE} -tp 16", []),  # workers of another workload can join
        (f"./join.sh; {SERVE} -tp 16 --distributed-executor-backend ray", []),
        (f"{RAY_HEAD}{SERVE} -tp 2", ["idle"]),
    ],
)
def test_a_script_with_more_than_one_program(script, expected):
    assert verdict(single(script, 4)) == expected


def test_each_container_has_its_own_chips():
    template = pod(f"{SERVE} -tp 2", 2)
    template["spec"]["containers"] += pod(f"{SERVE} -tp 4", 2, name="second")["spec"]["containers"]
    assert messages(replicated("Deployment", "w", template=template)) == [
        "vLLM in Deployment w needs 4 chips (tensor-parallel size 4), but container second asks for 2; "
        "ask for more chips, or lower a parallel size"
    ]


# Each of these needs two pods of eight chips.
TWO_PODS = {
    "Ray": (f"{RAY_HEAD}{SERVE} -tp 8 -pp 2", RAY_WORKER),
    "Ray with only tensor parallelism": (f"{RAY_HEAD}{SERVE} -tp 16", RAY_WORKER),
    "Ray with data parallelism": (f"{RAY_HEAD}{SERVE} -tp 4 -dp 4 -dpl 2 -dpb ray", RAY_WORKER),
    "Ray in one template": (f"if leader; then {RAY_HEAD}{SERVE} -tp 16; else {RAY_WORKER}; fi", None),
    "--nnodes": (f"{SERVE} -tp 16 --nnodes 2", f"{SERVE} -tp 16 --nnodes 2 --headless"),
    "--nnodes in one template": (f"{SERVE} -tp 8 -pp 2 --nnodes 2 --node-rank $(LWS_WORKER_INDEX)", None),
}


@pytest.mark.parametrize(("leader", "worker"), TWO_PODS.values(), ids=TWO_PODS)
def test_a_server_on_several_nodes_needs_exactly_its_group(leader, worker):
    assert [verdict(group(leader, worker, size)) for size in (1, 2, 3)] == [["short"], [], ["idle"]]
    assert [verdict(group(leader, worker, chips=chips)) for chips in (4, 16)] == [["short"], ["idle"]]


def test_the_data_parallel_ranks_of_a_group_add_up():
    script = f"{SERVE} -tp 4 -dp 6 -dpl 2 --data-parallel-start-rank $((LWS_WORKER_INDEX * 2))"
    assert [verdict(group(script, size=size)) for size in (2, 3, 4)] == [["short"], [], ["idle"]]


def test_a_subgroup_can_be_one_server():
    template = pod(f"{SERVE} -tp 16 --nnodes 2", 8)
    body = kinds.leader_worker_set(size=4, workerTemplate=template, subGroupPolicy={"subGroupSize": 2})
    assert verdict(body) == []


def test_the_controller_gives_the_size_of_the_group():
    script = f"{RAY_HEAD}{SERVE} -tp 4 -pp $(LWS_GROUP_SIZE)"
    assert messages(group(script, RAY_WORKER, size=3)) == [
        "vLLM in LeaderWorkerSet w uses 12 chips (tensor-parallel size 4 x pipeline-parallel size 3), but "
        "its group of 3 pods asks for 24, which leaves 12 idle; ask for fewer chips, or raise a parallel size"
    ]


@pytest.mark.parametrize(
    ("leader", "worker", "expected"),
    [
        (f"./ray.sh; {SERVE} -tp 16", "./ray.sh", []),
        (f"./ray.sh; {SERVE} -tp 32", "./ray.sh", ["short"]),
        (f"{SERVE} -tp 8", "./other.sh", []),
        (f"{SERVE} -tp 8", None, []),
        (f"{SERVE} -tp 8 --distributed-executor-backend ray", None, []),
        (f"{RAY_HEAD}{SERVE} -tp 8", RAY_WORKER, ["idle"]),
        (f"{RAY_HEAD}{SERVE} -tp 16 --distributed-executor-backend mp", RAY_WORKER, ["short"]),
    ],
)
def test_whether_a_leader_uses_the_chips_of_its_workers(leader, worker, expected):
    assert verdict(group(leader, worker)) == expected


def test_each_role_is_a_group_of_its_own():
    def serving(prefill, decode):
        body = kinds.model_serving()
        first, second = body["spec"]["template"]["roles"]
        first["entryTemplate"] = pod(f"{RAY_HEAD}{SERVE} -tp {prefill} -pp $GROUP_SIZE", 4)
        first["workerTemplate"] = pod(RAY_WORKER, 4)
        second["entryTemplate"] = pod(f"{SERVE} -tp {decode}", 2)
        return body

    assert verdict(serving(4, 2)) == []
    assert verdict(serving(8, 1)) == ["short", "idle"]


def test_the_pods_of_a_job_work_together_only_through_ray_or_nnodes():
    def verdict_of(script):
        return verdict(acjob("w", template=pod(script, 8)))

    assert verdict_of(f"{SERVE} -tp 16") == ["short"]
    assert verdict_of(f"{SERVE} -tp 16 --nnodes 2") == []
    assert verdict_of(f"if master; then {RAY_HEAD}{SERVE} -tp 16; else {RAY_WORKER}; fi") == []


def test_one_server_can_consist_of_several_roles():
    body = kinds.role_set()
    for role in body["spec"]["roles"]:
        role |= {"replicas": 1, "template": pod(f"{SERVE} -tp 8 -pp 3 --nnodes 3", 8)}
    assert verdict(body) == []


def ray_service(*models, applications=(), **cluster):
    """The cluster has seven chips."""
    llm = {"import_path": "ray.serve.llm:build_openai_app", "args": {"llm_configs": models}}
    body = kinds.ray_service(serveConfigV2=json.dumps({"applications": [llm, *applications]}))
    body["spec"]["rayClusterConfig"] |= cluster
    for workers in body["spec"]["rayClusterConfig"]["workerGroupSpecs"]:
        workers["maxReplicas"] = 4
    return body


def model(tensor, pipeline=1, replicas=(1, 1), **fields):
    scaling = {"autoscaling_config": dict(zip(("min_replicas", "max_replicas"), replicas, strict=False))}
    sizes = {"tensor_parallel_size": tensor, "pipeline_parallel_size": pipeline}
    return {"engine_kwargs": sizes, "deployment_config": scaling, **fields}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (ray_service(model(2, 2), model(1, deployment_config={"num_replicas": 3})), []),
        (ray_service(model(4, 2)), ["short"]),
        (ray_service(model(4), model(4)), ["short"]),
        (ray_service(model(4, replicas=(2, 2))), ["short"]),
        (ray_service(model(8, replicas=(0, 1))), ["short"]),
        (ray_service(model(4, replicas=(1, 2))), []),
        (ray_service(model(4)), ["idle"]),
        (ray_service(model(4, replicas=(1,))), []),
        (ray_service(model(4), applications=[{"import_path": "mine:app"}]), []),
        (ray_service(model(4), "model.yaml"), []),
        (ray_service(model(8, placement_group_config={"bundles": [{"NPU": 0.5}]})), []),
        (ray_service(model(4), enableInTreeAutoscaling=True), []),
        (ray_service(model(12), enableInTreeAutoscaling=True), []),
        (ray_service(model(13), enableInTreeAutoscaling=True), ["short"]),
        (kinds.ray_service(serveConfigV2="applications: ["), []),
        (kinds.ray_service(serveConfigV2="applications: 2026-99-99"), []),
        (kinds.ray_job(entrypoint=f"{SERVE} -tp 7 --distributed-executor-backend ray"), []),
        (kinds.ray_job(entrypoint=f"{SERVE} -tp 8 --distributed-executor-backend ray"), ["short"]),
        (kinds.ray_job(entrypoint=f"{SERVE} -tp 4 --distributed-executor-backend ray"), ["idle"]),
    ],
)
def test_the_models_of_a_ray_cluster(body, expected):
    assert verdict(body) == expected


@pytest.mark.parametrize(
    "body",
    [
        group(*TWO_PODS["Ray"]),
        single(["vllm", "serve", "m", "-tp=$(TP)"], 4, **env(TP="4")),
        ray_service(model(4), enableInTreeAutoscaling=True),
    ],
    ids=lambda body: body["kind"],
)
def test_any_field_can_have_any_type(body):
    body = copy.deepcopy(body)
    for parent, key in list(places(body["spec"])):
        original = parent[key]
        for parent[key] in (None, -1, "vllm", [None], {"a": []}):
            assert all(message.startswith("vLLM in") for message in messages(body))
        parent[key] = original


def test_an_npujob_gets_a_warning_at_the_flag_that_can_be_waived(cli, repo):
    template = {"spec": {"containers": [{"image": "a", "args": ["vllm", "serve", "m", "-tp", "4"]}]}}
    repo.write("a.yaml", pool(), job(chips=2, template=template))
    [finding] = cli.json("validate", repo).expect(0).json["findings"]
    assert (finding["rule"], finding["severity"]) == ("tensor-parallel", "warning")
    assert '"-tp"' in (repo.path / "a.yaml").read_text().split("\n")[finding["source"]["line"] - 1]
    waiver = {"annotations": {"npu-reconciler.dev/allow": "tensor-parallel"}}
    repo.write("a.yaml", pool(), job(metadata=waiver, chips=2, template=template))
    assert cli.json("validate", repo).rules == []


@pytest.mark.parametrize(
    ("tensor", "scheduler", "expected"),
    [
        (1, "hami-scheduler", []),
        (2, "hami-scheduler", []),
        (4, "hami-scheduler", ["short"]),
        (2, "volcano", ["short"]),
    ],
)
def test_hami_can_turn_one_paired_chip_into_two(tensor, scheduler, expected):
    body = single(f"{SERVE} -tp {tensor}", 1, resource="huawei.com/Ascend910C")
    body["spec"]["template"]["spec"]["schedulerName"] = scheduler
    assert verdict(body) == expected


@pytest.mark.parametrize(("tensor", "expected"), [(1, ["idle"]), (2, []), (4, []), (8, ["short"])])
def test_the_pairs_of_hami_count_in_a_group(tensor, expected):
    script = f"{RAY_HEAD}{SERVE} -tp {tensor} --distributed-executor-backend ray"
    leader, worker = (pod(run, 1, "huawei.com/Ascend910C") for run in (script, RAY_WORKER))
    assert verdict(kinds.leader_worker_set(leaderTemplate=leader, workerTemplate=worker)) == expected
