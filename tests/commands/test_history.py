"""Whom `history` names: the authors of commits, and those who suspended, resumed or rolled back."""

import socket

import pytest

from tests.support.objects import config_map
from tests.support.proxy import Proxy

ACCOUNT = "system:serviceaccount:reconciler-system:npu-reconciler"


@pytest.fixture(autouse=True)
def _local_user(monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setenv("LOGNAME", "li")


def commit_as(repo, author, key):
    repo.write("a.yaml", config_map("a", key=key)).git("add", "--all")
    repo.git("commit", "--message=change", f"--author={author}")
    return repo.git("rev-parse", "HEAD")


def version_of(cluster, document):
    return cluster.get("configmap", document, "reconciler-system")["data"]["version"]


def test_each_commit_has_its_author_as_plain_text(cli, cluster, repo):
    authors = ["李娜 <li@example.com>", "[red]Sam\x1b[2J Roy <sam@example.com>"]
    for key, author in enumerate(authors):
        commit_as(repo, author, str(key))
        cli("sync", repo.url).expect(0)
    cli("sync", repo.write("a.yaml", config_map("a", key="edited"))).expect(0)
    assert [entry["author"] for entry in cli.json("history").json["history"]] == [None, *authors[::-1]]
    text = " ".join(cli("history").out.split())
    assert "(commit by 李娜 <li@example.com>)" in text
    assert r"(commit by [red]Sam\x1b[2J Roy <sam@example.com>)" in text
    assert version_of(cluster, "inventory-default") == "1"


def test_suspensions_and_rollbacks_name_the_authenticated_user(cli, cluster, repo):
    commits = []
    for key in "12":
        commits.append(commit_as(repo, "Sam <sam@example.com>", key))
        cli("sync", repo).expect(0)
    cli("suspend", "--faults", "--reason", "new firmware").expect(0)
    cli("suspend", "--name", "default").expect(0)
    for _ in range(2):  # the second one ends nothing
        cli("resume").expect(0)
    cli("rollback", repo).expect(0)
    for _ in range(2):
        cli("rollback", repo, "--clear").expect(0)

    result = cli.json("history").json
    assert [entry["revision"] for entry in result["history"]] == [commits[1], commits[0], *commits[::-1]]
    actions = result["actions"][::-1]
    assert [(entry["action"], entry["sync"], entry["faults"], entry["revision"]) for entry in actions] == [
        ("suspend", [], True, None),
        ("suspend", ["default"], False, None),
        ("resume", ["default"], True, None),
        ("rollback", ["default"], False, commits[0]),
        ("clear-rollback", ["default"], False, None),
    ]
    assert {(entry["by"], entry["authenticated"]) for entry in actions} == {(ACCOUNT, True)}
    text = " ".join(cli("history").out.split())
    assert f"{ACCOUNT} (li@{socket.gethostname()}) suspended fault handling: new firmware" in text
    assert f"rolled default back to {commits[0][:7]}" in text
    assert version_of(cluster, "controls") == "1"
    assert cluster.state("controls") == {"suspended": {}, "pins": {}}
    assert "backup-controls" not in str(cluster.items("configmaps", "reconciler-system"))


def test_status_names_who_began_what_is_still_in_effect(cli, cluster, repo, tmp_path, monkeypatch):
    for key in "12":
        commit_as(repo, "Sam <sam@example.com>", key)
        cli("sync", repo).expect(0)
    cli("rollback", repo).expect(0)
    cli("suspend").expect(0)
    with Proxy(cluster.home.kubeconfig, tmp_path).serving() as proxy, monkeypatch.context() as patch:
        patch.setenv("KUBECONFIG", str(proxy.kubeconfig))
        proxy.meddle = lambda request, query: 403 if "selfsubjectreviews" in request.path else None
        cli("suspend", "--name", "default", "--reason", "release").expect(0)
    local = f"li@{socket.gethostname()}"

    def names():
        status = cli.json("status").json
        [application] = status["names"]
        return (
            application["suspended"]["by"],
            application["pinnedBy"],
            status["remediation"]["suspended"]["by"],
        )

    assert names() == (local, ACCOUNT, ACCOUNT)
    text = " ".join(cli("status").out.split())
    for part in (f"ago by {local}: release", f"by {ACCOUNT} until the branch", f"ago by {ACCOUNT}: "):
        assert part in text
    cluster.patch("configmap", "controls", {"data": {"notes.json": None}}, "reconciler-system")
    assert names() == (None, None, None)


@pytest.mark.parametrize("status", [403, 404])
def test_the_local_user_is_named_if_the_server_does_not_say(cli, cluster, tmp_path, monkeypatch, status):
    with Proxy(cluster.home.kubeconfig, tmp_path).serving() as proxy:
        monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
        proxy.meddle = lambda request, query: status if "selfsubjectreviews" in request.path else None
        assert cli.json("suspend").expect(0).rules == []
        [action] = cli.json("history").json["actions"]
    assert (action["by"], action["authenticated"]) == (f"li@{socket.gethostname()}", False)


def test_damaged_notes_do_not_hide_a_suspension(cli, cluster, repo):
    cli("suspend", "--sync").expect(0)
    cluster.patch("configmap", "controls", {"data": {"notes.json": '{"actions": 7}'}}, "reconciler-system")
    assert cli.json("history").expect(0).json["actions"] == []
    assert cli.json("sync", repo.write("a.yaml", config_map("a"))).expect(1).rules == ["suspended"]
