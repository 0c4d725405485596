"""Affinity, spread, host ports and volumes in the fit and headroom of `plan --base`."""

import pytest

from tests.support.objects import (
    annotated,
    batch_job,
    deployment,
    manifest,
    moved,
    pod_template,
    pool,
    replicated,
)
from tests.support.scheduling import (
    HOSTNAME,
    ZONE,
    apart,
    beside,
    claim,
    mounting,
    on_nodes,
    pod_spec,
    ports,
    spread,
    term,
    volume,
)

POOL = "npu-reconciler.dev/pool"
BY_NODE = spread(HOSTNAME, "web")


@pytest.fixture
def plan(cli, repo):
    def plan(*documents, before=()):
        repo.write("a.yaml", pool(), *before).commit()
        return cli.json("plan", repo.write("a.yaml", pool(), *documents), "--base", "HEAD").expect(1).json

    return plan


def web(replicas=1, chips=1, name="web", metadata=None, **spec):
    return deployment(name, metadata, replicas, chips, nodeSelector={POOL: "a2"}, **spec)


def spreading(replicas, *constraints, **options):
    return web(replicas, topologySpreadConstraints=list(constraints), **options)


def listening(body, **fields):
    pod_spec(body)["containers"][0] |= ports(80, **fields)
    return body


def agent():
    body = listening(deployment("agent")) | {"kind": "DaemonSet"}
    del body["spec"]["replicas"]
    return body


NEAR_CACHE = {"affinity": beside(term(HOSTNAME, "cache"))}
TOGETHER = {"affinity": beside(term(HOSTNAME, "web"))}
LOCAL = volume("m", HOSTNAME, "npu-1")
BY_JOB_NAME = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"job-name": "j"}}}
CASES = {
    "spread": ([spreading(16, BY_NODE)], "yes", ""),
    "spread with too few domains": (
        [spreading(3, BY_NODE | {"minDomains": 3})],
        "no",
        f"the obstacles are topology spread by {HOSTNAME}",
    ),
    "spread beside a large pod": ([spreading(4, BY_NODE), web(1, 8, "large")], "maybe", "would allow"),
    "spread by an unknown label": ([spreading(2, spread(ZONE, "web"))], "maybe", f"topology key {ZONE}"),
    "spread over all nodes": (
        [deployment(chips=1, topologySpreadConstraints=[BY_NODE])],
        "maybe",
        "nodes that may be in no NodePool",
    ),
    "malformed spread": ([spreading(2, BY_NODE | {"maxSkew": "1"})], "maybe", "unknown how many pods"),
    "malformed affinity": ([web(affinity=beside({"labelSelector": 1}))], "maybe", "unknown how many pods"),
    "group on one node": ([web(2, 4, **TOGETHER)], "yes", ""),
    "group larger than a node": ([web(3, 4, **TOGETHER)], "no", "pod affinity on 2 nodes"),
    "anchor with room beside it": ([web(**NEAR_CACHE), web(1, 4, "cache")], "yes", ""),
    "anchor that fills its node": ([web(**NEAR_CACHE), web(1, 8, "cache")], "maybe", "pod affinity"),
    "anchor in a later wave": (
        [web(**NEAR_CACHE), web(1, 4, "cache", annotated(argo_sync_wave="1"))],
        "maybe",
        "a later sync wave creates",
    ),
    "anchors that wait for each other": (
        [web(**NEAR_CACHE), web(name="cache", **TOGETHER)],
        "maybe",
        "pod affinity",
    ),
    "anchor that is not declared": ([web(**NEAR_CACHE)], "maybe", "outside the NodePools"),
    "label that a controller sets": (
        [batch_job("j", template=pod_template(affinity=beside(BY_JOB_NAME)))],
        "maybe",
        "the pod label job-name",
    ),
    "one pod in each pool": ([web(2, affinity=apart(term(POOL, "web")))], "no", f"anti-affinity by {POOL}"),
    "another pod's anti-affinity by an unknown label": (
        [web(), deployment("other", affinity=apart(term(ZONE, "web")))],
        "maybe",
        f"topology key {ZONE}",
    ),
    "node affinity": ([web(2, 8, affinity=on_nodes(HOSTNAME, "npu-1"))], "no", "room for 1"),
    "node affinity by an unknown label": ([web(affinity=on_nodes(ZONE, "a"))], "maybe", f"the label {ZONE}"),
    "a port on each node": ([listening(web(2))], "yes", ""),
    "too few ports": ([listening(web(3), hostIP="127.0.0.1")], "no", "the use of host port 80/TCP"),
    "port of a DaemonSet": ([listening(web()), agent()], "maybe", "which DaemonSet default/agent also uses"),
    "local volume": ([web(2, 4, **mounting("m")), LOCAL, claim("m")], "yes", ""),
    "local volume on too small a node": (
        [web(3, 4, **mounting("m")), LOCAL, claim("m")],
        "no",
        "a volume's node affinity on 1 node",
    ),
    "volume that names its claim": (
        [
            web(3, 4, **mounting("m")),
            volume(
                "v", HOSTNAME, "npu-1", mode="ReadWriteMany", claimRef={"namespace": "default", "name": "m"}
            ),
            claim("m", "ReadWriteMany", volumeName=""),
        ],
        "no",
        "a volume's node affinity on 1 node",
    ),
    "volume of another class": (
        [web(**mounting("m")), LOCAL, claim("m", storageClassName="fast")],
        "maybe",
        "default/m, which is not known to be bound",
    ),
    "single-node volume for two pods": (
        [web(2, **mounting("m")), volume("m", POOL, "a2"), claim("m")],
        "maybe",
        "only one node can mount",
    ),
    "claim templates": (
        [replicated("StatefulSet", "s", volumeClaimTemplates=[{"metadata": {"name": "m"}}])],
        "maybe",
        "volumeClaimTemplates",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_fit(plan, case):
    documents, answer, words = CASES[case]
    fit = plan(*documents)["fit"]
    messages = " ".join(problem["message"] for problem in fit["problems"])
    assert (fit["fits"], words in messages) == (answer, True), messages


@pytest.mark.parametrize(("policy", "answer"), [("Ignore", "no"), ("Honor", "yes")])
def test_a_lost_node_still_counts_for_topology_spread(plan, policy, answer):
    body = spreading(2, BY_NODE | {"nodeTaintsPolicy": policy}, metadata=moved("grace"))
    assert plan(body)["headroom"] | {"losses": []} == {"chip": "yes", "node": answer, "losses": []}


def test_a_pod_with_a_local_volume_does_not_survive_the_loss_of_that_node(plan):
    [loss] = plan(web(metadata=moved("grace"), **mounting("m")), LOCAL, claim("m"))["headroom"]["losses"]
    assert (loss["of"], loss["certain"]) == ([{"node": "npu-1", "chip": None}], True)


@pytest.mark.parametrize(("strategy", "answer"), [("RollingUpdate", "maybe"), ("Recreate", "yes")])
def test_a_surge_pod_may_wait_for_the_old_pods_single_node_volume(plan, strategy, answer):
    def version(number):
        body = web(pod_labels={"v": number}, **mounting("m"))
        body["spec"]["strategy"] = {"type": strategy}
        return body, volume("m", POOL, "a2"), claim("m")

    assert plan(*version("2"), before=version("1"))["fit"]["fits"] == answer


@pytest.mark.parametrize(("keys", "answer"), [([], "no"), (["pod-template-hash"], "yes")], ids=["all", "own"])
def test_anti_affinity_with_the_pods_of_the_old_revision(plan, keys, answer):
    def version(number):
        return web(pod_labels={"v": number}, affinity=apart(term(POOL, "web", matchLabelKeys=keys)))

    assert plan(version("2"), before=[version("1")])["fit"]["fits"] == answer


@pytest.mark.parametrize(
    "expression",
    [{"key": POOL, "values": ["a2"]}, {"key": POOL, "operator": "NotIn", "values": 5}, None],
    ids=["no operator", "values is no list", "null"],
)
@pytest.mark.parametrize("owner", ["pod", "volume"])
def test_a_malformed_selector_makes_the_fit_uncertain(plan, owner, expression):
    valid = {"key": POOL, "operator": "Exists"}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [valid, expression]}]}
    selector = {"matchLabels": {"app": "db"}, "matchExpressions": [expression]}
    documents = [web(affinity=apart({"topologyKey": HOSTNAME, "labelSelector": selector})), web(name="db")]
    if owner == "volume":
        documents = [web(**mounting("m")), claim("m"), volume("m", POOL, nodeAffinity={"required": terms})]
    assert plan(*documents)["fit"]["fits"] == "maybe"


def groups(replicas, image="example.com/a:1", **spec):
    """A LeaderWorkerSet whose groups have two pods, each with all the chips of a node."""
    template = web(chips=8)["spec"]["template"]
    template["spec"]["containers"][0]["image"] = image
    spec |= {"replicas": replicas, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template}}
    return manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llm", spec=spec)


@pytest.mark.parametrize(("replicas", "fits"), [(1, "yes"), (2, "no")])
def test_every_pod_of_a_leader_worker_sets_groups_counts(cli, repo, replicas, fits):
    repo.write("a.yaml", pool(["npu-[1-3]"])).commit()
    repo.write("a.yaml", pool(["npu-[1-3]"]), groups(replicas))
    assert cli.json("plan", repo, "--base", "HEAD").json["fit"]["fits"] == fits


@pytest.mark.parametrize(("nodes", "stalls"), [(3, True), (4, False)])
def test_the_surge_of_a_leader_worker_set_needs_room_for_a_whole_group(cli, repo, nodes, stalls):
    surge = {"rolloutStrategy": {"rollingUpdateConfiguration": {"maxSurge": 1, "maxUnavailable": 0}}}
    repo.write("a.yaml", pool([f"npu-[1-{nodes}]"]), groups(1, **surge)).commit()
    repo.write("a.yaml", pool([f"npu-[1-{nodes}]"]), groups(1, "example.com/a:2", **surge))
    assert ("will stall" in cli.json("plan", repo, "--base", "HEAD").out) == stalls
