"""How long a rollback lasts."""

import pytest

from reconciler.desired.loader import Loader
from reconciler.desired.source.repository import Repository, SourceOptions
from reconciler.state.controls import RollbackPin
from reconciler.targets.selection import loader_for
from tests.support.objects import config_map, policy, pool
from tests.support.waiting import until

RANDOM_CHART = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {p: {{ randAlpha 9 }}}\n"


@pytest.fixture
def pin(repo):
    """A rollback as earlier releases store it, without a digest."""
    repo.write("b.yaml", config_map("b"), pool(["npu-1"]))
    good = repo.write("a.yaml", config_map("a", key="good")).commit()
    bad = repo.write("a.yaml", config_map("a", key="bad")).commit()
    return RollbackPin(revision=good, over=(bad,), at=0)


def is_pinned(source, pin):
    return Loader(Repository(SourceOptions(str(source)))).load(pin).revision.commit == pin.revision


@pytest.mark.parametrize(
    ("edit", "lasts"),
    [
        pytest.param(lambda repo: repo.write("README.md", "text"), True, id="README"),
        pytest.param(lambda repo: repo.git("mv", "a.yaml", "z.yaml"), True, id="renamed file"),
        pytest.param(
            lambda repo: repo.write("b.yaml", pool(["npu-1"]), config_map("b")), True, id="reordered"
        ),
        pytest.param(lambda repo: repo.write("c.yaml", "kind: ["), True, id="invalid manifest"),
        pytest.param(lambda repo: repo.write("reconciler.yaml", "typo: 1"), True, id="invalid settings"),
        pytest.param(lambda repo: repo.write("a.yaml", config_map("a", key="new")), False, id="object"),
        pytest.param(lambda repo: repo.write("b.yaml", config_map("b"), pool(["npu-2"])), False, id="pool"),
        pytest.param(lambda repo: repo.write("c.yaml", policy(mode="force")), False, id="policy"),
    ],
)
def test_only_a_valid_commit_that_renders_something_else_ends_a_rollback(repo, pin, edit, lasts):
    edit(repo)
    assert is_pinned(repo, pin)
    repo.commit()
    assert (is_pinned(repo, pin), is_pinned(repo.url, pin)) == (lasts, lasts)


def test_a_checkout_that_is_behind_does_not_end_a_rollback(repo, pin):
    worse = repo.write("a.yaml", config_map("a", key="worse")).commit()
    repo.git("checkout", "HEAD~")
    assert is_pinned(repo, pin.with_changes(over=(worse,)))


def test_a_slurm_change_ends_a_rollback(repo, pin):
    def declare(name):
        spec = {"partitions": [{"id": name, "nodePoolIds": [pool()["metadata"]["name"]]}]}
        header = {"apiVersion": pool()["apiVersion"], "kind": "SlurmCluster", "metadata": {"name": "c"}}
        return repo.write("slurm.yaml", header | {"spec": spec}).commit()

    pin = pin.with_changes(over=(declare("one"),))
    changed = declare("two")
    assert loader_for(str(repo), None, None, None, None).load(pin).revision.commit == changed


@pytest.mark.system
def test_a_value_that_a_chart_generates_does_not_end_a_rollback(repo, pin, programs):
    repo.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "c", "version": "1.0.0"})
    pin = pin.with_changes(over=(repo.write("chart/templates/s.yaml", RANDOM_CHART).commit(),))
    repo.write("chart/README.md", "text").commit()
    desired = Loader(Repository(SourceOptions(str(repo)))).load(pin)
    assert (desired.revision.commit, "rollback" in str(desired.findings)) == (pin.revision, False)


@pytest.fixture
def rolled_back(cli, cluster, repo):
    good = repo.write("a.yaml", config_map("a", key="good")).commit()
    cli("sync", repo).expect(0)
    repo.write("a.yaml", config_map("a", key="bad")).commit()
    cli("sync", repo).expect(0)
    cli("rollback", repo).expect(0)
    return good


@pytest.mark.system
def test_a_readme_edit_does_not_bring_the_bad_release_back(cli, cluster, repo, rolled_back, tmp_path):
    head = repo.write("README.md", "text").commit()
    for command in ("plan", "sync"):
        result = cli.json(command, repo).expect(0).json
        assert (result["revision"], result["pinnedOver"]) == (rolled_back, head)
    repo.git("clone", "--depth=1", repo.url, tmp_path / "shallow")
    assert "the target of a rollback" in cli("sync", tmp_path / "shallow").expect(2).err
    assert "no earlier commit" in cli("rollback", repo).expect(2).err
    assert cluster.value() == "good"
    assert cluster.get("configmap", "controls", "reconciler-system")["data"]["version"] == "1"


def test_a_loop_keeps_a_rollback_past_an_invalid_commit_and_its_revert(cluster, repo, rolled_back, run):
    repo.write("README.md", "text").commit()
    loop = run(repo.url, "--interval", "200ms").says(f"synced {rolled_back[:7]}")
    loop.says(f"commit {repo.write('b.yaml', 'kind: [').commit()[:7]} does not end the rollback")
    loop.says(f"instead of {repo.remove('b.yaml').commit()[:7]}")
    assert cluster.value() == "good"
    loop.says(f"synced {repo.write('a.yaml', config_map('a', key='fixed')).commit()[:7]}")
    assert cluster.value() == "fixed"
    until(lambda: not cluster.state("controls")["pins"])


@pytest.mark.system
def test_a_sync_from_another_branch_does_not_end_a_rollback(cli, cluster, repo):
    for value in ("old", "good", "bad"):
        repo.write("a.yaml", config_map("a", key=value)).commit()
        cli("sync", repo).expect(0)
    cli("rollback", repo).expect(0)
    repo.git("checkout", "-b", "side", "HEAD~2")
    repo.write("README.md", "text").commit()
    cli("sync", repo).expect(0)
    repo.git("checkout", "main")
    cli("sync", repo).expect(0)
    assert cluster.value() == "good"
