"""No API server has validated a document yet, so no value in it may crash the renderer or the rules."""

import copy
import json
import random

import pytest

from reconciler.api.config import Config
from reconciler.api.documents import Document
from reconciler.core.findings import Location, errors_in
from reconciler.desired.model import Revision
from reconciler.desired.render.renderer import render
from reconciler.desired.rules.checker import Checker
from reconciler.state.inventory import Origin
from reconciler.targets.kubernetes.diff.between_revisions import review_of
from reconciler.targets.kubernetes.target import KUBERNETES_TARGET
from reconciler.targets.offline_changes import changes_between
from reconciler.targets.outcome import Outcome
from tests.support.objects import (
    chip_policy,
    component,
    job,
    manifest,
    moved,
    places,
    pod_template,
    pool,
    replicated,
    volcano_manifest,
)
from tests.support.plans import node_template, step, upgrade
from tests.support.scheduling import HOSTNAME, apart, claim, mounting, term, volume
from tests.support.workload_kinds import EXAMPLES

ODD_VALUES = [
    None,
    0,
    -1,
    10**30,
    1.5,
    True,
    "",
    "x",
    "²",
    "'",
    [],
    [None],
    [{}],
    [[]],
    {},
    {"a": None},
    {"name": []},
]


def findings(bodies, base):
    def documents(items):
        return tuple(Document(item, Location("a.yaml", 1)) for item in items)

    origin = Origin(repository="", paths=())
    desired = render(Revision(origin, None, False, Config(), documents(bodies), (), {"v": documents(base)}))
    return desired, Checker().check(desired)


def test_no_shape_of_any_field_crashes():
    template = pod_template(0, {"labels": {}}, volumes=[])
    template["spec"]["containers"][0] |= {"env": [], "livenessProbe": {}, "volumeMounts": []}
    ours = [
        pool(),
        component(
            "Volcano", manifest="v", flags={"forceEnqueue": False}, tolerations=[{}], controllerFlags={"a": 1}
        ),
        component("DevicePlugin", flags={"volcanoType": True}),
        component("AscendOperator"),
        job("a", replicas=2, distributed=True, template=template),
        job("b", workload="vcjob", replicas=2, distributed=True, faultScheduling="grace"),
        job("c", workload="acjob", replicas=2, faultScheduling="grace", retries=2),
        job("d", vnpu={"dynamic": 5}),
    ]
    base = volcano_manifest()
    rendered = findings(ours, base)[0].manifests
    plain = [
        pool(),
        *(item.body for item in rendered if "Role" not in item.key.kind and "Def" not in item.key.kind),
    ]
    rng, broken = random.Random(1), 0
    for _ in range(300):
        case = copy.deepcopy(rng.choice([(ours, base), (plain, []), (plain, [])]))
        holder, key = rng.choice([place for part in case for place in places(part)])
        holder[key] = copy.deepcopy(rng.choice(ODD_VALUES))
        desired, _ = findings(*case)
        broken += bool(desired.findings)
    assert 20 < broken < 200


@pytest.mark.system
def test_no_shape_of_any_field_crashes_the_checks_and_the_forecast_of_a_plan():
    def workloads(version):
        template = pod_template(
            1,
            {"labels": {"version": version}},
            affinity=apart(term(HOSTNAME, "a")),
            tolerations=[{"key": "a"}],
            **mounting("v"),
        )
        limits = {"rollingUpdate": {"maxUnavailable": 1}}
        groups = {"leaderWorkerTemplate": {"size": 2, "workerTemplate": template}}
        return [
            pool(["npu-[1-3]"]),
            replicated("Deployment", "a", moved("grace"), 1, template, strategy=limits),
            replicated("StatefulSet", "b", moved("grace"), 1, pod_template(), updateStrategy=limits),
            manifest(
                "apps/v1", "DaemonSet", "c", spec={"template": pod_template(0), "updateStrategy": limits}
            ),
            manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "d", spec=groups),
            job("e", workload="vcjob", replicas=2, distributed=True, faultScheduling="grace"),
            manifest("policy/v1", "PodDisruptionBudget", "a", spec={"selector": {}, "maxUnavailable": 2}),
            volume("v", HOSTNAME, "npu-1", "npu-2", mode="ReadWriteMany"),
            claim("v", "ReadWriteMany"),
        ]

    base, _ = findings(workloads("1"), [])
    planned = [upgrade(steps=[step(env=[])]), chip_policy(burnIn={"template": node_template()})]
    values = [value for value in ODD_VALUES if value != 10**30]  # a file's reader makes that a float
    rng, forecasts = random.Random(1), 0
    for _ in range(300):
        case = json.loads(json.dumps([*workloads("2"), *planned]))
        holder, key = rng.choice(list(places(case)))
        holder[key] = copy.deepcopy(rng.choice(values))
        desired, broken_rules = findings(case, [])
        if not errors_in([*desired.findings, *broken_rules, *KUBERNETES_TARGET.check(desired)]):
            changes = changes_between(base, desired)
            outcome = Outcome(changes=changes, review=review_of(base, desired, changes, offline=True))
            KUBERNETES_TARGET.review_offline(base, desired, outcome)
            forecasts += len(outcome.review.maintenance)
    assert forecasts > 100


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_no_shape_of_another_projects_workload_crashes_a_plan(example):
    base, _ = findings([pool(), example.build()], [])
    values = [value for value in ODD_VALUES if value != 10**30]
    rng, plans = random.Random(1), 0
    for _ in range(25):
        body = json.loads(json.dumps(example.build(chips=2)))
        holder, key = rng.choice(list(places(body["spec"])))
        holder[key] = copy.deepcopy(rng.choice(values))
        desired, broken_rules = findings([pool(), body], [])
        if not errors_in([*desired.findings, *broken_rules, *KUBERNETES_TARGET.check(desired)]):
            changes = changes_between(base, desired)
            outcome = Outcome(changes=changes, review=review_of(base, desired, changes, offline=True))
            KUBERNETES_TARGET.review_offline(base, desired, outcome)
            plans += 1
    assert plans > 5
