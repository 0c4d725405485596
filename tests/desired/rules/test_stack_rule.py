"""The rule `stack`."""

import pytest

from tests.support.objects import job, pod_template, replicated
from tests.support.pools import CLOUD, HAMI, POOL, findings

B3, C = "huawei.com/Ascend910B3", "huawei.com/Ascend910C"
SOFT = {"annotations": {"huawei.com/vnpu-mode": "hami-core"}}


def asking(*limits, metadata=None, **spec):
    template = pod_template(0, metadata, **spec)
    template["spec"]["containers"] = [
        {"name": f"c{index}", "image": "a", "resources": {"limits": amounts}}
        for index, amounts in enumerate(limits)
    ]
    return replicated("Deployment", "web", template=template)


@pytest.mark.parametrize(
    ("wrong", "right", "severity", "text"),
    [
        (job(pool="cloud", chips=9), job(pool="cloud", chips=7), "error", "ask for at most 8"),
        (
            asking({B3: 9}, nodeSelector={POOL: "hami"}),
            asking({B3: 5}, {B3: 5}, nodeSelector={POOL: "hami"}),
            "error",
            "ask for at most 8",
        ),
        (asking({f"{B3}-memory": 1}), asking({B3: 1, f"{B3}-memory": 1}), "warning", "gets no chip"),
        (
            asking({B3: 1, f"{B3}-core": 40}),
            asking({B3: 1, f"{B3}-core": 40}, metadata=SOFT),
            "warning",
            "only with soft slicing",
        ),
        (
            asking({B3: 2, f"{B3}-memory": 1}),
            asking({B3: 2, f"{B3}-memory": 1}, metadata=SOFT),
            "warning",
            "parts of several chips",
        ),
        (asking({C: 3}), asking({C: 1}, {C: 4}), "warning", "ask for 4"),
        (asking({C: 3}), asking({C: 3}, schedulerName="volcano"), "warning", "only in pairs"),
    ],
)
def test_a_request_that_the_stack_cannot_serve(cli, repo, wrong, right, severity, text):
    [found] = findings(cli, repo, HAMI, CLOUD, wrong)
    assert (*found[:2], text in found[2]) == (severity, "stack", True)
    assert findings(cli, repo, HAMI, CLOUD, right) == []
