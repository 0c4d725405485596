"""No API server has validated a document yet, so no value in it may crash the renderer or the rules."""

import copy
import random

from reconciler.api.config import Config
from reconciler.api.documents import Document
from reconciler.core.findings import Location
from reconciler.desired.model import Revision
from reconciler.desired.render.renderer import render
from reconciler.desired.rules.checker import Checker
from reconciler.state.inventory import Origin
from tests.support.objects import component, job, pod_template, pool, volcano_manifest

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


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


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
