"""`NPUJob.strategy`."""

import pytest

from tests.support.objects import job, pool
from tests.support.plans import line_of
from tests.support.waiting import until

SURGE = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


def rolling(**limits):
    return {"strategy": {"rollingUpdate": limits}}


def test_the_strategy_is_the_only_rendered_field_that_it_changes(render):
    [plain], [surging] = render(job()), render(job(strategy=SURGE))
    assert plain["spec"].pop("strategy")["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    assert surging["spec"].pop("strategy") == {"type": "RollingUpdate", **SURGE}
    assert plain == surging


@pytest.mark.parametrize(
    ("spec", "line", "text"),
    [
        (rolling(maxSurge=0, maxUnavailable="0%"), "rollingUpdate", "both 0"),
        (rolling(maxSurge=-1), "maxSurge", "-1 is not a number of pods"),
        (rolling(maxSurge="1"), "maxSurge", "without quotes"),
        (rolling(maxSurge=True), "maxSurge", "True is not a number of pods"),
        (rolling(maxUnavailable="101%"), "maxUnavailable", "101% is more than all"),
        (rolling(maxsurge=1), "maxsurge", "did you mean maxSurge?"),
        ({"strategy": "Recreate"}, "strategy", "write {type: Recreate}"),
        ({"strategy": {"type": "Rolling"}}, "type", "'RollingUpdate' or 'Recreate'"),
        ({"strategy": {"type": "Recreate", **SURGE}}, "strategy", "takes no rollingUpdate"),
        ({"strategy": SURGE, "workload": "vcjob"}, "strategy", "`workload: vcjob` has no rolling update"),
        ({"strategy": SURGE, "distributed": True, "replicas": 2}, "strategy", "write `type: Recreate`"),
        ({"strategy": {}, "rankTable": "configMap"}, "strategy", "RankTable has no place"),
    ],
)
def test_a_strategy_that_cannot_work_is_an_error(cli, repo, spec, line, text):
    [finding] = cli.json("validate", repo.write("a.yaml", pool(), job(**spec))).expect(2).json["findings"]
    assert text in finding["message"]
    assert line_of(repo, finding).startswith(f'"{line}"')


def test_a_live_deployment_takes_each_strategy_and_keeps_its_replica_set(cli, cluster, repo):
    def sync(strategy):
        cli("sync", repo.write("a.yaml", pool(), job(strategy=strategy))).expect(0)
        live = cluster.get("deployment", "chat")
        return live["spec"]["strategy"], live["spec"]["template"]

    default, template = sync(None)
    replica_sets = until(lambda: cluster.names("replicasets"))
    kubernetes_default = {"maxSurge": "25%", "maxUnavailable": "25%"}
    for strategy, expected in (
        (SURGE, {"type": "RollingUpdate", **SURGE}),
        ({}, {"type": "RollingUpdate", "rollingUpdate": kubernetes_default}),
        ({"type": "Recreate"}, {"type": "Recreate"}),
        (None, default),
    ):
        assert sync(strategy) == (expected, template)
    assert cluster.names("replicasets") == replica_sets
