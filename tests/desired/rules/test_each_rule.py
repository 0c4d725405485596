"""Each rule on plain manifests: an input that breaks it, and a similar one that does not."""

import pytest

from tests.support.objects import (
    CHIP,
    acjob,
    chip_policy,
    component,
    config_map,
    job,
    manifest,
    moved,
    namespace,
    pod_template,
    pool,
    replicated,
    vcjob,
    volcano_manifest,
)

ALL = ["DevicePlugin", "AscendOperator", "ClusterD", "NodeD", "Volcano"]
GRACE, RING = {"fault-scheduling": "grace"}, {"ring-controller.atlas": "ascend-910b"}
P, CORE = "huawei.com/Ascend310P", "huawei.com/npu-core"
DYNAMIC = {"ring-controller.atlas": "ascend-310P"}
SPACES = [namespace("mindx-dl"), namespace("cluster-system")]
DUO = pool(["duo"], "duo", product="atlas-300i-duo", chipsPerNode=8)
PRO = pool(["pro"], "pro", product="atlas-300i-pro", chipsPerNode=8)
A2 = {"npu-reconciler.dev/pool": "a2", "accelerator-type": "module-910b-8"}


def pod(chips=1, resource=CHIP, labels=None, annotations=None, on=None, main=None, **spec):
    selector = {"accelerator-type": on} if isinstance(on, str) else on or {}
    metadata = {"labels": labels or {}, "annotations": annotations or {}}
    template = pod_template(
        chips, metadata, resource, **{"schedulerName": "volcano", "nodeSelector": selector, **spec}
    )
    template["spec"]["containers"][0] |= main or {}
    return template


def serve(*arguments, name="web", replicas=1, own=None, **options):
    return replicated("Deployment", name, own, replicas, pod(*arguments, **options))


def within(name):
    return {"npu-reconciler.dev/pool": name}


def plugin(flags, chip="Ascend910", **main):
    container = {"command": ["/bin/bash", "-c", "--"], "args": [f"device-plugin {flags}"], **main}
    template = pod(
        0, labels={"name": "ascend-device-plugin-ds"}, on={"accelerator": f"huawei-{chip}"}, main=container
    )
    return manifest("apps/v1", "DaemonSet", "plugin", spec={"template": template})


def operator(flags="", folder="/user/mindx-dl/ranktable"):
    main = {
        "command": ["ascend-operator", *flags.split()],
        "volumeMounts": [{"name": "t", "mountPath": "/user/mindx-dl/ranktable"}],
    }
    return serve(0, name="operator", main=main, volumes=[{"name": "t", "hostPath": {"path": folder}}])


def table_at(path):
    return acjob("w", template=pod(volumes=[{"name": "ranktable", "hostPath": {"path": path}}]))


def rings(name="web", own=RING, labels=None):
    volumes = [{"name": "t", "configMap": {"name": f"rings-config-{name}"}}]
    return serve(
        own={"labels": own}, labels={"deploy-name": "web"} if labels is None else labels, volumes=volumes
    )


def roles(framework="pytorch", template=None, **replicas):
    body = acjob("w", {"labels": {"framework": framework}}, 1)
    body["spec"]["replicaSpecs"] = {
        role: {"replicas": n, "template": template or pod()} for role, n in replicas.items()
    }
    return body


def edited(body, **spec):
    return body | {"spec": {key: value for key, value in (body["spec"] | spec).items() if value is not None}}


def scaled(**labels):
    return acjob(
        "w", {"labels": {"mind-cluster/scaling-rule": "r", "mind-cluster/group-name": "g", **labels}}
    )


SUPER = "module-a3-16-super-pod"
TABLE = config_map("rings-config-web")
VISIBLE = "ASCEND_VISIBLE_DEVICES"
READ_ONLY = {
    "securityContext": {"readOnlyRootFilesystem": True},
    "volumeMounts": [{"name": "l", "mountPath": "/log"}],
}
DYNAMIC_PLUGIN = "-volcanoType -presetVirtualDevice=false"
BY_POD, ALONE = {"huawei.com/recover_policy_path": "pod"}, {"huawei.com/schedule_minAvailable": "1"}
FILE = [{"name": "ranktable", "hostPath": {"path": "/user/mindx-dl/ranktable/default.w"}}]
E, W = "error", "warning"

# The rule, its severity, words of its fix, what breaks it, and what does not.
CASES = [
    (
        "volcano-type",
        E,
        "volcanoType to true",
        [plugin(""), serve(labels=GRACE)],
        [plugin("-volcanoType"), serve(labels=GRACE)],
    ),
    ("volcano-type", W, "volcanoType to true", [plugin(""), serve()], [plugin("", "Ascend310"), serve()]),
    (
        "docker-runtime",
        W,
        "CPU binding",
        [plugin("-volcanoType -useAscendDocker=false"), serve(labels=GRACE)],
        [plugin("-volcanoType -useAscendDocker=false"), serve()],
    ),
    (
        "docker-runtime",
        E,
        "turn it on",
        *(
            [
                plugin(DYNAMIC_PLUGIN, "Ascend310P", env=[{"name": "ASCEND_DOCKER_RUNTIME", "value": value}]),
                serve(2, CORE, DYNAMIC),
            ]
            for value in ("False", "True")
        ),
    ),
    (
        "gang-scheduling",
        E,
        "enableGangScheduling to true",
        *([operator(f"--enableGangScheduling={on}"), scaled(jobID="j")] for on in ("false", "true")),
    ),
    (
        "gang-scheduling",
        E,
        "no PodGroup",
        *(
            [operator("--enableGangScheduling=false"), acjob("w", {"labels": labels})]
            for labels in (GRACE, {})
        ),
    ),
    (
        "missing-queue",
        W,
        "declare the Queue",
        [vcjob("w", queue="q")],
        [vcjob("w", queue="q"), manifest("scheduling.volcano.sh/v1beta1", "Queue", "q")],
    ),
    (
        "fault-scheduling",
        E,
        "did you mean grace?",
        [serve(labels={"fault-scheduling": "graceful"})],
        [serve(labels=GRACE)],
    ),
    (
        "fault-scheduling",
        W,
        "v26",
        [serve(labels={"fault-scheduling": "external-force"})],
        [serve(labels={"fault-scheduling": "off"})],
    ),
    (
        "fault-scheduling",
        E,
        "pod template's labels",
        [serve(own={"labels": GRACE})],
        [vcjob("w", {"labels": GRACE})],
    ),
    ("fault-scheduling", E, "move it to the labels", [serve(annotations=GRACE)], [serve(own=moved("grace"))]),
    (
        "fault-scheduling",
        E,
        "workload's own annotations",
        [serve(**moved("grace"))],
        [serve(own=moved("off"))],
    ),
    (
        "fault-scheduling",
        E,
        "both force and grace",
        *(
            [vcjob("w", {"labels": {"fault-scheduling": mode}}, template=pod(labels=GRACE))]
            for mode in ("force", "grace")
        ),
    ),
    ("fault-scheduling", W, "keep one", [serve(own=moved("force"), labels=GRACE)], [serve(labels=GRACE)]),
    (
        "fault-scheduling",
        W,
        "acjob's own labels",
        [acjob("w", {"labels": {"fault-retry-times": "3"}}, template=pod(labels=GRACE))],
        [acjob("w", {"labels": {"fault-retry-times": "3", **GRACE}})],
    ),
    (
        "schema",
        E,
        "in quotes",
        *([vcjob("w", template=pod(labels={"fault-scheduling": off}))] for off in (False, "off")),
    ),
    (
        "restarts-all",
        W,
        "recover_policy_path: pod",
        *([serve(labels=GRACE, replicas=3, annotations=ALONE | item)] for item in ({}, BY_POD)),
    ),
    (
        "restarts-all",
        W,
        "the Deployment itself",
        [serve(labels=GRACE, replicas=3, annotations=BY_POD)],
        [serve(labels=GRACE, replicas=3, annotations=BY_POD, own={"annotations": BY_POD})],
    ),
    ("job-name", E, "gets no pods; rename", *([acjob("w"), serve(0, name=item)] for item in "wx")),
    (
        "job-name",
        E,
        "gets no RankTable",
        *([vcjob("w", {"labels": RING}, template=pod(volumes=FILE)), serve(0, name=item)] for item in "wx"),
    ),
    ("job-name", E, "with a letter", [acjob("7b")], [acjob("b7")]),
    ("job-name", E, "54 characters", [acjob("a" * 55)], [acjob("a" * 54)]),
    ("schema", E, "no image", [vcjob("w", template=pod(main={"image": ""}))], [vcjob("w")]),
    ("schema", E, "remove restartPolicy", *([serve(restartPolicy=item)] for item in ("Never", "Always"))),
    (
        "flag",
        E,
        "folder of its own",
        *(
            [*SPACES, component("NodeD", flags={"logFile": item})]
            for item in ("/var/log/a.log", "/var/log/a/a.log")
        ),
    ),
    (
        "distributed-inference",
        E,
        "MindCluster runs only as an acjob",
        *([vcjob("w", {"labels": DYNAMIC}, template=pod(2, CORE, volumes=item))] for item in (FILE, [])),
    ),
    (
        "vnpu-rescheduling",
        E,
        "static vNPU",
        [serve(1, f"{P}-2c", GRACE)],
        [serve(1, f"{P}-2c", {"fault-scheduling": "off"})],
    ),
    (
        "vnpu-rescheduling",
        E,
        "static vNPU",
        [serve(1, f"{P}-2c", own=moved("force"))],
        [serve(1, f"{P}-VPro", own=moved("force"))],
    ),
    (
        "vnpu-rescheduling",
        E,
        "only on a 310P",
        [serve(5, CORE, GRACE | RING)],
        [serve(2, CORE, GRACE | DYNAMIC)],
    ),
    (
        "vnpu-mix",
        E,
        "a cluster cannot have both kinds",
        [serve(1, f"{P}-2c"), serve(2, CORE, DYNAMIC, name="b")],
        [serve(1, f"{P}-2c"), serve(1, f"{P}-4c", name="b")],
    ),
    (
        "vnpu-mix",
        E,
        "set that flag to false",
        *(
            [*volcano_manifest(presetVirtualDevice=preset), serve(2, CORE, DYNAMIC)]
            for preset in ("true", "false")
        ),
    ),
    (
        "vnpu-mix",
        E,
        "whole chips",
        [plugin(DYNAMIC_PLUGIN, "Ascend310P"), serve(1, P)],
        [plugin(DYNAMIC_PLUGIN, "Ascend310P"), serve()],
    ),
    ("vnpu-count", E, "ask for 1", [serve(2, f"{P}-2c")], [serve(1, f"{P}-2c")]),
    ("vnpu-count", E, "(1, 2, 4 cores) or for whole", [serve(3, CORE, DYNAMIC)], [serve(16, CORE, DYNAMIC)]),
    ("vnpu", E, "did you mean 2c.1cpu?", [serve(1, f"{P}-2c.1cp")], [serve(1, f"{CHIP}-5c.1cpu.16g")]),
    (
        "vnpu",
        E,
        "other than the 300I Duo",
        *([DUO, PRO, serve(2, CORE, DYNAMIC, on=within(name))] for name in ("duo", "pro")),
    ),
    ("vnpu", E, "does not name the chip type", [serve(2, CORE)], [serve(10, CORE, RING)]),
    (
        "vnpu",
        E,
        "only Volcano",
        [serve(2, CORE, DYNAMIC, schedulerName="other")],
        [serve(1, f"{P}-2c", schedulerName="other")],
    ),
    ("vnpu", E, "ask for 4", *([serve(cores, CORE, DYNAMIC | {"vnpu-dvpp": "yes"})] for cores in (2, 4))),
    (
        "distributed-inference",
        E,
        "only as an acjob",
        *(
            [DUO, build("w", {"labels": DYNAMIC}, template=pod(2, P, on=within("duo"), volumes=FILE))]
            for build in (vcjob, acjob)
        ),
    ),
    (
        "distributed-inference",
        E,
        "300I Duo, A2",
        *([DUO, PRO, acjob("w", template=pod(2, P, on=within(name)))] for name in ("pro", "duo")),
    ),
    (
        "distributed-inference",
        W,
        "unless it is a training job",
        *(
            [pool(product=item), vcjob("w", {"labels": RING}, template=pod(on=A2, volumes=FILE))]
            for item in ("atlas-800i-a2", "atlas-800t-a2")
        ),
    ),
    (
        "distributed-inference",
        E,
        "only as one pod",
        *([acjob("w", {"labels": {"duo": "true", "distributed": "true"}}, n, pod(2, P))] for n in (2, 1)),
    ),
    ("chip-count", E, "1, 2, 4 or 8", [serve(3)], [serve(3, on="module-910b-8")]),
    ("chip-count", E, "1, 2 or 4", [serve(8, on="half")], [serve(3, schedulerName="other")]),
    (
        "chip-count",
        E,
        "8, 10, 12, 14 or 16",
        [serve(9, on="module-910b-16")],
        [serve(10, on="module-910b-16")],
    ),
    ("chip-count", E, "1 to 8", [serve(9, on="card-910b-2")], [serve(9, "huawei.com/Ascend910B3")]),
    (
        "chip-count",
        E,
        "several pods",
        [serve(1, on="module-a3-16", replicas=2)],
        [serve(1, on="module-a3-16")],
    ),
    ("chip-count", E, "ask for 16", *([acjob("w", template=pod(n, on=SUPER))] for n in (8, 16))),
    (
        "chip-count",
        E,
        "set it to 16 or 32",
        *([acjob("w", {"annotations": {"sp-block": block}}, template=pod(16))] for block in ("48", "32")),
    ),
    (
        "chip-count",
        E,
        "ask for 1, 2 or 4",
        *(
            [serve(6, on="module-910b-8", annotations=ALONE | {"huawei.com/schedule_policy": item})]
            for item in ("chip4-node4", "chip8-node8")
        ),
    ),
    ("chip-count", E, "1 to 16", [serve(17, P, {"duo": "true"})], [serve(17, P)]),
    (
        "chip-count",
        E,
        "1 to 4",
        *([serve(5, "huawei.com/Ascend310", {"npu-310-strategy": item})] for item in ("card", "chip")),
    ),
    (
        "chip-count",
        E,
        "set both to 2",
        *(
            [vcjob("w", template=pod(main={"resources": {"requests": {CHIP: 2}, "limits": {CHIP: n}}}))]
            for n in (1, 2)
        ),
    ),
    (
        "chip-type",
        E,
        "Ascend310P chips",
        [DUO, serve(on=within("duo"))],
        [DUO, serve(1, P, on=within("duo"))],
    ),
    ("accelerator-type", E, "select module-910b-8", [pool(), serve(on=within("a2"))], [pool(), serve(on=A2)]),
    ("accelerator-type", W, "did you mean module-910b-8?", [serve(on="module-910B-8")], [serve(on="module")]),
    ("replicas", E, "20,000", [serve(replicas=20_001)], [serve(replicas=20_000)]),
    ("replicas", E, "at most 2", [vcjob("w", minAvailable=3)], [vcjob("w", minAvailable=2)]),
    ("acjob", E, "did you mean pytorch?", [roles("PyTorch", Master=1)], [roles(Master=1)]),
    (
        "acjob",
        E,
        "name it Chief or Worker",
        [roles("tensorflow", Master=1)],
        [roles("tensorflow", Chief=1, Worker=2)],
    ),
    ("acjob", E, "exactly one Master", [roles(Master=2)], [roles(Master=1, Worker=0)]),
    ("acjob", E, "has no Scheduler", [roles("mindspore", Worker=2)], [roles("mindspore", Worker=1)]),
    (
        "acjob",
        E,
        "container named ascend",
        *([roles(template=pod(main={"name": name}), Master=1)] for name in ("main", "ascend")),
    ),
    ("acjob", E, "AllWorkers", *([edited(acjob("w"), successPolicy=item)] for item in ("All", "AllWorkers"))),
    (
        "acjob",
        E,
        "queue: default",
        [acjob("w", schedulingPolicy={"minAvailable": 2})],
        [edited(acjob("w"), runPolicy=None)],
    ),
    ("acjob", E, "jobID", [scaled()], [scaled(jobID="j")]),
    (
        "rank-table",
        E,
        "ranktable/default.w",
        *([table_at(f"/user/mindx-dl/ranktable/{item}")] for item in ("w", "default.w/")),
    ),
    (
        "rank-table",
        E,
        "/nfs/default.w",
        *(
            [operator(folder="/nfs"), table_at(f"{root}/default.w")]
            for root in ("/user/mindx-dl/ranktable", "/nfs")
        ),
    ),
    (
        "rank-table",
        W,
        "check that your Operator mounts /nfs",
        [table_at("/nfs/default.w")],
        [table_at("/user/mindx-dl/ranktable")],
    ),
    ("rank-table", E, "rings-config-web; mount that", [TABLE, rings("other")], [TABLE, rings()]),
    ("rank-table", W, "only once", [rings()], [TABLE, rings()]),
    ("rank-table", E, "the workload's own labels", [TABLE, rings(own={})], [TABLE, rings()]),
    ("rank-table", E, "deploy-name: web", [TABLE, rings(labels={})], [TABLE, rings()]),
    (
        "privileged",
        W,
        "every chip",
        *([serve(n, main={"securityContext": {"privileged": True}})] for n in (1, 0)),
    ),
    (
        "visible-devices",
        W,
        "under resources",
        *(
            [serve(0, main={"env": [{"name": VISIBLE, **how}]})]
            for how in ({"value": "0,1"}, {"valueFrom": {}})
        ),
    ),
    ("flag-range", E, "from 3 to 1800", [plugin("-listWatchPeriod 1801")], [plugin("-listWatchPeriod=1800")]),
    (
        "flag-range",
        E,
        "from 3 to 60",
        *(
            [
                component("DevicePlugin", version="v2.0.2", flags={"listWatchPeriod": n})
                | {"metadata": {"name": "a", "annotations": {"npu-reconciler.dev/allow": "base-version"}}}
            ]
            for n in (61, 60)
        ),
    ),
    ("flag-range", E, "true or false", [plugin("-volcanoType=yes")], [plugin("-volcanoType=$(VOLCANO)")]),
    (
        "flag-range",
        E,
        "uses 900 instead",
        *(volcano_manifest(**{"grace-over-time": n}) for n in ("3601", "3600")),
    ),
    ("flag-range", E, "0.001 to 10000", [operator("--kubeApiQps=0")], [operator("--kubeApiQps=0.5")]),
    ("flag", W, "did you mean hotReset?", [plugin("-hotRest=1")], [plugin("-useSingleDieMode")]),
    ("flag", E, "-name=value", [plugin("-volcanoType false")], [plugin("-volcanoType=false")]),
    (
        "flag",
        E,
        "writable volume",
        *([plugin(f"-logFile={folder}/a.log", **READ_ONLY)] for folder in ("/logs", "/log")),
    ),
    (
        "flag-combination",
        E,
        "needs volcanoType",
        [plugin("-presetVirtualDevice=false")],
        [plugin(DYNAMIC_PLUGIN)],
    ),
    (
        "flag-combination",
        E,
        "pool duo",
        *([item, plugin(DYNAMIC_PLUGIN, "Ascend310P")] for item in (DUO, PRO)),
    ),
    (
        "flag-combination",
        E,
        "Volcano's flags",
        *(
            [*volcano_manifest(presetVirtualDevice=item), plugin(DYNAMIC_PLUGIN)]
            for item in ("true", "false")
        ),
    ),
    (
        "flag-combination",
        E,
        "use310PMixedInsert cannot be used with volcanoType",
        [plugin("-use310PMixedInsert -volcanoType")],
        [plugin("-use310PMixedInsert")],
    ),
    (
        "flag-combination",
        E,
        "above 1 cannot be used with volcanoType",
        [plugin("-shareDevCount=2 -volcanoType")],
        [plugin("-shareDevCount=2")],
    ),
    (
        "flag-combination",
        E,
        "cannot be used with use310P",
        *([plugin(f"-shareDevCount={n} -use310PMixedInsert")] for n in (2, 1)),
    ),
    (
        "max-retry",
        E,
        "set maxRetry to 3",
        [edited(vcjob("w"), maxRetry=None)],
        [edited(vcjob("w"), maxRetry=None, policies=None)],
    ),
    ("max-retry", W, "set maxRetry to 3", [vcjob("w", maxRetry=1)], [vcjob("w", maxRetry=2)]),
    ("duplicate", W, "keep one", [plugin("-logLevel=0 -logLevel=1")], [plugin("-logLevel=1")]),
    (
        "duplicate",
        W,
        "env has two entries named A",
        *([serve(main={"env": [{"name": "A"}, {"name": name}]})] for name in "AB"),
    ),
    (
        "duplicate",
        E,
        "volumes has two entries named a",
        *(
            [
                manifest(
                    "v1",
                    "Pod",
                    "p",
                    spec={
                        "containers": [{"name": "c", "image": "c"}],
                        "volumes": [{"name": "a"}, {"name": name}],
                    },
                )
            ]
            for name in "ab"
        ),
    ),
    (
        "duplicate",
        E,
        "two tasks",
        *(
            [vcjob("w", tasks=[{"name": name, "replicas": 1, "template": pod()} for name in names])]
            for names in ("aa", "ab")
        ),
    ),
    (
        "duplicate",
        E,
        "already declared",
        [*SPACES, component("NodeD"), component("NodeD", "b")],
        [*SPACES, component("NodeD")],
    ),
    (
        "unknown-field",
        E,
        "did you mean imagePullPolicy?",
        *([serve(main={field: "Never"})] for field in ("imagePulPolicy", "imagePullPolicy")),
    ),
    ("unknown-field", E, "did you mean minSuccess?", [vcjob("w", minSucess=1)], [vcjob("w", minSuccess=1)]),
    (
        "unknown-field",
        W,
        "indentation",
        [serve(image="a")],
        [manifest("example.com/v1", "Mouse", "a", spec={"anything": 1})],
    ),
    (
        "unknown-field",
        W,
        "did you mean fault-scheduling?",
        [serve(labels={"fault-schedulng": "grace"})],
        [serve(labels={"fault-domain": "a"})],
    ),
    (
        "management-nodes",
        W,
        "management: true",
        *([*SPACES, pool(management=on), component("ClusterD")] for on in (False, True)),
    ),
    (
        "missing-namespace",
        W,
        "cluster-system",
        [SPACES[0], component("ClusterD")],
        [SPACES[0], component("NodeD")],
    ),
    (
        "image-pull",
        W,
        "IfNotPresent",
        *([plugin("", image=image, imagePullPolicy="Never")] for image in ("example.com/a:1", "a:1")),
    ),
    (
        "base-version",
        W,
        "set spec.manifest",
        *([component("DevicePlugin", version=item)] for item in ("v6.0.0", "v7.3.1")),
    ),
    (
        "missing-chip",
        W,
        "use 0 to 7",
        *([pool(), chip_policy(hold=[{"node": "npu-1", "chip": n, "reason": "x"}])] for n in (8, 7)),
    ),
]


@pytest.mark.parametrize(
    ("rule", "severity", "fix", "wrong", "right"),
    CASES,
    ids=[f"{rule} {severity}: {fix}" for rule, severity, fix, *_ in CASES],
)
def test_rule(cli, repo, rule, severity, fix, wrong, right):
    repo.write("reconciler.yaml", {"provided": ALL})
    findings = cli.json("validate", repo.write("a.yaml", *wrong)).expect(2 * (severity == E)).json["findings"]
    [finding] = {item["message"]: item for item in findings}.values()  # each role has it
    assert (finding["rule"], finding["severity"], finding["source"]["file"]) == (rule, severity, "a.yaml")
    assert fix in finding["message"]
    assert finding["source"]["line"] > 1
    assert cli.json("validate", repo.write("a.yaml", *right)).expect(0).rules == []


def test_what_is_missing_is_reported_once_until_it_is_declared_or_provided(cli, repo):
    jobs = [acjob(name, {"labels": GRACE}) for name in "ab"]
    findings = (
        cli.json("validate", repo.write("a.yaml", *jobs, *SPACES, component("NodeD")))
        .expect(0)
        .json["findings"]
    )
    assert [item["message"].partition(", which")[0] for item in findings] == [
        "an acjob needs AscendOperator",
        "rescheduling by Volcano needs Volcano, DevicePlugin and ClusterD",
    ]
    repo.write("reconciler.yaml", {"provided": ["ClusterD"]}).write(
        "b.yaml", operator(), plugin("-volcanoType"), *volcano_manifest()
    )
    assert cli.json("validate", repo).rules == []


@pytest.mark.parametrize(
    ("document", "text"),
    [
        pytest.param(serve(3), f'"{CHIP}": 3', id="chip count"),
        pytest.param(plugin("-hotReset=9"), '"args"', id="flag"),
        pytest.param(
            vcjob("w", template=pod(labels={"fault-scheduling": "x"})), '"fault-scheduling"', id="pod label"
        ),
        pytest.param(job(workload="acjob", replicas=2, chips=9), '"chips"', id="NPUJob chips"),
        pytest.param(
            job(vnpu={"static": "5c.1cpu.8g"}, faultScheduling="grace"),
            '"faultScheduling"',
            id="NPUJob faultScheduling",
        ),
        pytest.param(
            job(workload="acjob", template={"spec": {"containers": [{"image": "a", "name": "main"}]}}),
            '"name": "main"',
            id="NPUJob template",
        ),
    ],
)
def test_a_finding_points_at_the_line_to_change(cli, repo, document, text):
    repo.write("reconciler.yaml", {"provided": ALL}).write("pool.yaml", pool()).write("a.yaml", document)
    [finding] = cli.json("validate", repo).json["findings"]
    assert text in (repo.path / "a.yaml").read_text().split("\n")[finding["source"]["line"] - 1]


def test_a_plugin_for_other_chips_is_no_plugin(cli, repo):
    repo.write("a.yaml", serve(1, P), plugin("-volcanoType"))
    assert "needs a DevicePlugin for the Ascend310P" in cli("validate", repo).expect(0).err
    assert (
        cli.json("validate", repo.write("a.yaml", serve(1, P), plugin("-volcanoType", "Ascend310P"))).rules
        == []
    )
