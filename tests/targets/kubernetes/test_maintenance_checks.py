"""The mistakes in planned work that only the cluster can show."""

from tests.support.objects import chip_policy, config_map, job, namespace, pool
from tests.support.plans import findings_of, line_of, node_template, step, upgrade
from tests.support.repo import Repo


def errors(cli, repo, *documents):
    """Return each error of `plan` with its line, after checking that `sync` refuses the commit too."""
    repo.write("a.yaml", *documents).commit()
    planned, synced = (
        [
            finding
            for finding in cli.json(command, repo).expect(2).json["findings"]
            if finding["severity"] == "error"
        ]
        for command in ("plan", "sync")
    )
    assert planned == synced
    return [(finding["rule"], line_of(repo, finding), finding["message"]) for finding in planned]


def test_an_unknown_node_a_missing_namespace_and_a_wrong_value_are_errors(cli, cluster, repo):
    cluster.add_bare_node("npu-1")
    [(rule, line, message)] = errors(cli, repo, upgrade(nodes=["npu-01"]))
    assert (rule, line) == ("unknown-node", '"npu-01"')
    assert "did you mean npu-1?" in message

    name = f"{cluster.namespace}-ops"
    plan = upgrade(nodes=["npu-1"], namespace=name, steps=[step("a"), step("b")])
    [(rule, line, _)] = errors(cli, repo, plan)
    assert (rule, line) == ("missing-namespace", f'"namespace": "{name}",')
    cli("plan", repo.write("a.yaml", plan, namespace(name))).expect(1)

    plan = upgrade(nodes=["npu-1"], steps=[step("a"), step("b", command="install")])
    test = chip_policy(burnIn={"template": node_template(imagePullPolicy="Sometimes")})
    found = errors(cli, repo, plan, test)
    assert [line for _, line, _ in found] == ['"command": "install"', '"imagePullPolicy": "Sometimes"']
    assert "step b of MaintenancePlan driver" in found[0][2]
    assert not cluster.names("jobs")


def test_a_node_that_leaves_later_blocks_no_commit(cli, cluster, repo):
    cluster.add_bare_node("npu-1")
    repo.write("a.yaml", upgrade(nodes=["npu-1"])).commit()
    cli("sync", repo)
    cluster.delete("node", "npu-1")
    repo.write("b.yaml", config_map("a")).commit()
    [finding] = findings_of(cli.json("plan", repo).expect(1), "unknown-node")
    assert finding["severity"] == "warning"
    cli("sync", repo)
    assert cluster.value() == "value"


def test_a_plan_may_not_overlap_the_plan_of_another_application(cli, cluster, repo, tmp_path):
    cluster.add_bare_node("npu-1")
    other = Repo(tmp_path / "other").write(
        "reconciler.yaml", {"name": "infra", "namespace": cluster.namespace}
    )
    other.write("a.yaml", upgrade("firmware", nodes=["npu-1"])).commit()
    cli("sync", other)
    [(rule, line, message)] = errors(cli, repo, upgrade(nodes=["npu-1"]))
    assert (rule, line) == ("overlapping-plans", '"npu-1"')
    assert "MaintenancePlan firmware of application infra both have npu-1" in message


def test_a_plan_that_could_never_drain_blocks_only_the_commit_that_changes_it(cli, cluster, repo):
    def full_pool(version):
        return pool(), job(replicas=2, chips=8, faultScheduling="grace"), upgrade(version=version)

    cluster.add_bare_node("npu-1")
    cluster.add_bare_node("npu-2")
    repo.write("a.yaml", pool(), upgrade()).commit()
    cli("sync", repo).expect(0)
    repo.write("a.yaml", *full_pool("1")).commit()
    assert "undrainable" not in cli.json("plan", repo, "--base", "HEAD~").rules
    assert "undrainable" not in cli.json("sync", repo).rules
    assert cluster.names("deployments") == {"chat"}

    assert [rule for rule, _, _ in errors(cli, repo, *full_pool("2"))] == ["undrainable"]
    assert "undrainable" in cli.json("plan", repo, "--base", "HEAD~").expect(2).rules
