"""The rules under MindCluster v7.3, v26.0 and v26.1, and where the release is not declared."""

import json

import pytest

from tests.support.objects import (
    CHIP,
    acjob,
    component,
    manifest,
    namespace,
    pod_template,
    pool,
    replicated,
    vcjob,
    volcano_manifest,
)

V7, V26_0, V26_1, UNKNOWN = "v7.3.0", "v26.0.0", "v26.1.0", None
POLICY, NPU = "huawei.com/schedule_policy", "huawei.com/npu"
BY_POD, ALONE = {"huawei.com/recover_policy_path": "pod"}, {"huawei.com/schedule_minAvailable": "1"}
GRACE, IN_POOL = {"fault-scheduling": "grace"}, {"npu-reconciler.dev/pool": "a2"}
BOX16 = {POLICY: "chip8-node16"}


@pytest.fixture
def validate(cli, repo):
    """Return the findings about some documents, beside a Volcano of a version, or one that is `provided`."""

    def validate(version, *documents):
        provided = ["Volcano", "DevicePlugin", "AscendOperator", "ClusterD", "NodeD"]
        repo.write("reconciler.yaml", {"provided": provided}).write("a.yaml", *documents)
        if version:
            repo.write("vendor.yaml", *volcano_manifest())
            volcano = component(
                "Volcano", version=version, manifest="vendor.yaml", plugin=f"volcano-npu_{version}"
            )
            repo.write("volcano.yaml", volcano, pool(["master"], "master", product="cpu", management=True))
        findings = cli.json("validate", repo).json["findings"]
        return list(dict.fromkeys((item["rule"], item["severity"], item["message"]) for item in findings))

    return validate


def assert_found(findings, *expected):
    """Each expected finding is a rule, a severity and words of the message."""
    assert [finding[:2] for finding in findings] == [item[:2] for item in expected], findings
    for finding, (*_, words) in zip(findings, expected, strict=True):
        assert words in finding[2]


def pod(chips, annotations=None, labels=None, resource=CHIP, selector=None):
    metadata = {"annotations": annotations or {}, "labels": labels or {}}
    return pod_template(chips, metadata, resource, schedulerName="volcano", nodeSelector=selector or {})


def serve(template, own=None, name="web", kind="Deployment", replicas=4):
    return replicated(kind, name, {"annotations": own or {}}, replicas, template)


def job_with(policy, chips, pods=1, resource=CHIP, **annotations):
    metadata = {"annotations": {POLICY: policy, **annotations}}
    return vcjob("j", metadata, pods, pod(chips, resource=resource))


ON_TEMPLATE = serve(pod(16, BY_POD | BOX16, GRACE), name="on-template")
ON_ITSELF = serve(pod(16, labels=GRACE), BY_POD | BOX16, name="on-itself")


@pytest.mark.parametrize(
    ("version", "wrong", "place"),
    [
        (V7, "on-template", "annotate the Deployment itself"),
        (V26_0, "on-itself", "annotate its pod template"),
        (V26_1, "on-itself", "annotate its pod template"),
    ],
)
def test_the_release_decides_where_a_deployments_annotations_are_read(validate, version, wrong, place):
    findings = sorted(validate(version, ON_TEMPLATE, ON_ITSELF))
    assert_found(findings, ("chip-count", "error", place), ("restarts-all", "warning", place))
    assert all(wrong in message for *_, message in findings)


@pytest.mark.parametrize("deployment", [ON_TEMPLATE, ON_ITSELF])
def test_without_a_release_the_advice_is_to_annotate_both(validate, deployment):
    both = "annotate both the Deployment itself (for Volcano v7.3) and its pod template"
    assert_found(
        sorted(validate(UNKNOWN, deployment)),
        ("accelerator-type", "warning", both),
        ("restarts-all", "warning", both),
    )


@pytest.mark.parametrize("version", [V7, V26_0, V26_1, UNKNOWN])
def test_what_every_release_reads_gets_no_finding(validate, version):
    wanted = BY_POD | BOX16
    both = serve(pod(16, wanted, GRACE), wanted)
    one_by_one = serve(pod(16, wanted | ALONE, GRACE), name="alone")
    stateful = serve(pod(16, wanted, GRACE), name="set", kind="StatefulSet")
    assert validate(version, both, one_by_one, stateful) == []


@pytest.mark.parametrize("version", [V7, V26_1, UNKNOWN])
@pytest.mark.parametrize(
    "workload",
    [serve(pod(1, ALONE, GRACE), BY_POD), serve(pod(1, labels=GRACE), BY_POD, kind="StatefulSet")],
    ids=["Deployment with schedule_minAvailable", "StatefulSet"],
)
def test_no_release_reads_the_own_annotations_of(validate, version, workload):
    assert_found(validate(version, workload), ("restarts-all", "warning", "annotate its pod template with"))


def test_a_jobs_own_policy_wins_over_that_of_its_pods(validate):
    assert validate(V7, vcjob("j", {"annotations": BOX16}, 1, pod(16, {POLICY: "chip4-node4"}))) == []


def test_a_block_size_that_is_not_read_is_reported(validate):
    template = pod(16, selector={"accelerator-type": "module-a3-16-super-pod"})
    findings = validate(V26_1, serve(template, {"sp-block": "32"}))
    assert_found(findings, ("accelerator-type", "warning", "does not read the annotation sp-block"))


EVEN = list(range(2, 17, 2))


def up_to(number):
    return list(range(1, number + 1))


# The counts for a job of one pod, and of two pods if those differ.
COUNTS = {
    "chip1-node2": (up_to(8), None),
    "chip1-node8": (up_to(8), None),
    "chip1-node16": (up_to(16), None),
    "chip2-node8": ([1, *EVEN], EVEN),
    "chip2-node16": ([1, *EVEN], EVEN),
    "module-a3-16": ([1, *EVEN], EVEN),
    "chip2-node8-sp": ([1, 2, 4, 6, 8], [8]),
    "chip2-node16-sp": ([1, *EVEN], [16]),
    "chip4-node4": ([1, 2, 4], None),
    "chip4-node8": (up_to(8), None),
    "chip4-node16": (up_to(16), None),
    "chip8-node8": (up_to(8), None),
    "chip8-node16": ([*up_to(8), 10, 12, 14, 16], None),
    "chip8-node8-sp": (up_to(8), [8]),
    "chip8-node8-ra64-sp": (up_to(8), [8]),
    "chip1-softShareDev": ([*up_to(17), 100], None),
    "multilevel": (up_to(16), None),
}


@pytest.mark.parametrize("policy", COUNTS)
def test_the_chip_counts_of_each_policy(validate, policy):
    alone, several = COUNTS[policy]
    tried = {(pods, chips): f"j-{pods}-{chips}" for pods in (1, 2) for chips in (*up_to(17), 100, 101)}
    jobs = [
        vcjob(name, {"annotations": {POLICY: policy}}, pods, pod(chips))
        for (pods, chips), name in tried.items()
    ]
    findings = validate(V26_1, *jobs)
    assert {finding[:2] for finding in findings} == {("chip-count", "error")}
    accepted = [key for key, name in tried.items() if not any(f"/{name} " in item[2] for item in findings)]
    assert accepted == [*((1, chips) for chips in alone), *((2, chips) for chips in several or alone)]


ON_A2 = [pool(), serve(pod(2, selector=IN_POOL))]
SMALL_SUPER_POD = {"accelerator-type": "module-a3-8-super-pod"}
IN_BLOCKS = acjob("w", {"annotations": {"sp-block": "8"}}, 2, pod(8, selector=SMALL_SUPER_POD))
WORKLOADS = {
    "a policy of v26 implies v26": (UNKNOWN, [job_with("multilevel", 16)], None),
    "a policy of v26 under v26": (V26_0, [job_with("multilevel", 16)], None),
    "v7.3 ignores it and rejects the count": (
        V7,
        [job_with("multilevel", 16)],
        ("chip-count", "error", "v7.3 ignores the schedule policy multilevel"),
    ),
    "v7.3 ignores it": (V7, [job_with("multilevel", 8)], ("accelerator-type", "warning", "upgrade Volcano")),
    "an unknown policy is not judged as a 910": (
        UNKNOWN,
        [job_with("chip8-nod16", 16)],
        ("accelerator-type", "warning", "did you mean chip8-node16?"),
    ),
    "chip4-node8 under v7.3": (V7, [job_with("chip4-node8", 3)], ("chip-count", "error", "1, 2, 4 or 8")),
    "chip4-node8 under any release": (
        UNKNOWN,
        [job_with("chip4-node8", 3)],
        ("chip-count", "warning", "Volcano v7.3 rejects"),
    ),
    "no selector under v26.0": (V26_0, ON_A2, ("accelerator-type", "error", "select module-910b-8")),
    "no selector under v26.1": (V26_1, ON_A2, ("accelerator-type", "warning", "select module-910b-8")),
    "no selector on 16 chips": (
        V26_1,
        [pool(product="atlas-800i-a3"), ON_A2[1]],
        ("accelerator-type", "error", "select module-a3-16"),
    ),
    "blocks of 8 chips": (UNKNOWN, [IN_BLOCKS], None),
    "blocks of 8 chips under v7.3": (V7, [IN_BLOCKS], ("chip-count", "error", "ask for 16")),
    "blocks that do not divide the job": (
        V26_1,
        [job_with("chip8-node8-sp", 8, 3, NPU, **{"sp-block": "16"})],
        ("chip-count", "error", "8 or 24"),
    ),
    "a 950": (UNKNOWN, [job_with("chip4-node16", 12, resource=NPU)], None),
    "too many chips of a 950": (
        UNKNOWN,
        [job_with("chip8-node8", 9, resource=NPU)],
        ("chip-count", "error", "1 to 8"),
    ),
    "a 950 under v7.3": (
        V7,
        [job_with("chip8-node8", 8, resource=NPU)],
        ("accelerator-type", "error", "upgrade to v26"),
    ),
    "a 950 without a policy": (
        UNKNOWN,
        [pool(product="atlas-350-4p"), serve(pod(3, resource=NPU, selector=IN_POOL))],
        ("accelerator-type", "warning", f"{POLICY}: chip4-node8"),
    ),
    "half of a shared chip": (
        V26_1,
        [pool(), vcjob("j", {"annotations": {POLICY: "chip1-softShareDev"}}, 1, pod(50, selector=IN_POOL))],
        None,
    ),
}


@pytest.mark.parametrize(("version", "documents", "expected"), WORKLOADS.values(), ids=WORKLOADS)
def test_topology(validate, version, documents, expected):
    assert_found(validate(version, *documents), *filter(None, [expected]))


def plugin(version, **flags):
    return component("DevicePlugin", version=version, flags=flags)


def plain_plugin(flags):
    template = pod_template(0, {"labels": {"name": "ascend-device-plugin-ds"}})
    template["spec"]["containers"][0]["command"] = ["device-plugin", *flags.split()]
    return manifest("apps/v1", "DaemonSet", "plugin", spec={"template": template})


SOFT = {"volcanoType": True, "shareDevCount": 100, "softShareDevConfigDir": "/share"}
A3 = pool(product="atlas-800i-a3")
ON_A3_VNPU = serve(pod(1, resource=f"{CHIP}-5c.1cpu.16g", selector=IN_POOL))
DYNAMIC = {"volcanoType": True, "presetVirtualDevice": False}
COMPONENTS = {
    "hotReset 1 in v26.0": ([plugin(V26_0, hotReset=1)], None),
    "hotReset 1 in v26.1": ([plugin(V26_1, hotReset=1)], ("flag-range", "one of -1, 0, 2")),
    "hotReset 2 in v26.1": ([plugin(V26_1, hotReset=2)], None),
    "hotReset 1 in a plain manifest": ([plain_plugin("-hotReset=1")], None),
    "hotReset 1 beside a flag of v26.1": (
        [plain_plugin("-hotReset=1 --enable-healthz=true")],
        ("flag-range", "one of -1, 0, 2"),
    ),
    "180 backups in v26.0": ([plugin(V26_0, maxBackups=180)], ("flag-range", "from 1 to 30")),
    "180 backups in v26.1": ([component("NodeD", version=V26_1, flags={"maxBackups": 180})], None),
    "181 backups in v26.1": ([plugin(V26_1, maxBackups=181)], ("flag-range", "from 1 to 180")),
    "a health port in v26.0": ([plugin(V26_0, **{"healthz-address": 2000})], ("flag", "has no flag")),
    "a low health port": ([plugin(V26_1, **{"healthz-address": 80})], ("flag-range", "from 1025")),
    "a certificate without a key": (
        [plugin(V26_1, **{"enable-healthz": True, "tls-cert-file": "/tls/crt"})],
        ("flag-combination", "set both"),
    ),
    "soft sharing": ([plugin(V26_0, **SOFT)], None),
    "soft sharing in a plain manifest": (
        [plain_plugin("-volcanoType -shareDevCount=100 -softShareDevConfigDir=/share")],
        None,
    ),
    "sharing under Volcano v7.3": (
        [plugin(V7, volcanoType=True, shareDevCount=100)],
        ("flag-combination", "before v26"),
    ),
    "soft sharing without Volcano": (
        [plugin(V26_1, **SOFT | {"volcanoType": False})],
        ("flag-combination", "volcanoType to true"),
    ),
    "soft sharing with few shares": (
        [plugin(V26_1, **SOFT | {"shareDevCount": 4})],
        ("flag-combination", "shareDevCount to 100"),
    ),
    "soft sharing in a relative folder": (
        [plugin(V26_1, **SOFT | {"softShareDevConfigDir": "share"})],
        ("flag-combination", "absolute path"),
    ),
    "soft sharing of an A3": ([A3, plugin(V26_1, **SOFT)], ("flag-combination", "useSingleDieMode to true")),
    "soft sharing of single dies": ([A3, plugin(V26_1, **SOFT, useSingleDieMode=True)], None),
    "a 950 in v7.3": ([pool(product="atlas-950"), plugin(V7)], ("base-version", "use v26.0 or later")),
    "a 950 in v26.0": ([pool(product="atlas-950"), plugin(V26_0)], None),
    "dynamic vNPUs of an A3 in v26.0": ([A3, plugin(V26_0, **DYNAMIC)], ("flag-combination", "pool a2")),
    "dynamic vNPUs of an A3 in v26.1": ([A3, plugin(V26_1, **DYNAMIC)], None),
    "a static vNPU of an A3 in v26.0": ([A3, plugin(V26_0), ON_A3_VNPU], ("vnpu", "cannot be split")),
    "a static vNPU of an A3 in v26.1": ([A3, plugin(V26_1), ON_A3_VNPU], None),
}


@pytest.mark.parametrize(("documents", "expected"), COMPONENTS.values(), ids=COMPONENTS)
def test_components(validate, documents, expected):
    findings = validate(UNKNOWN, namespace("mindx-dl"), namespace("cluster-system"), *documents)
    errors = [finding for finding in findings if finding[1] == "error"]
    assert_found(errors, *([(expected[0], "error", expected[1])] if expected else []))


def test_a_misplaced_annotation_is_reported_at_its_line(cli, repo):
    [finding] = cli.json("validate", repo.write("a.yaml", serve(pod(16, BOX16)))).expect(0).json["findings"]
    line = (repo.path / "a.yaml").read_text().split("\n")[finding["source"]["line"] - 1]
    assert json.dumps(POLICY) in line
