"""Each failure gives one message, exit code 2 and no traceback, from a real process."""

import json
import socket
import subprocess

import pytest

from tests.support.cli import COMMAND
from tests.support.objects import config_map, manifest
from tests.support.processes import processes_in
from tests.support.waiting import until


def one_message(result):
    [message] = result.expect(2).err.splitlines()
    assert message.startswith("error: ")
    return message


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:  # bound and not listening, so it refuses
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.mark.parametrize("command", ["validate", "render", "plan", "sync", "run"])
@pytest.mark.system  # each case starts three processes
def test_a_bad_source(cli, cluster, repo, command):
    repo.write("a.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n\tname: a\n").commit()
    assert "a.yaml:4: invalid YAML: a tab" in one_message(cli.process(command, repo))
    assert "no branch, tag or commit named nope" in one_message(
        cli.process(command, repo.url, "--rev", "nope")
    )
    assert cluster.holder("remediation") is None
    assert "no files under nope" in one_message(cli.process(command, repo, "--path", "nope"))


def test_run_ends_for_a_mistyped_source_though_another_has_been_synced(cli, cluster, repo):
    repo.write("a.yaml", config_map("a")).commit()
    cli("sync", repo).expect(0)
    assert "neither a folder" in one_message(cli.process("run", repo.path / "typo"))
    assert "no files under" in one_message(cli.process("run", repo, "--path", "typo"))
    assert "named typo" in cli.process("run", repo, "--rev", "typo").expect(2).err


@pytest.mark.parametrize(("command", "code"), [("sync", 2), ("run", 0)], ids=["sync", "run"])
def test_a_stop_during_a_fetch_leaves_no_git_behind(cli, cluster, command, code):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/ops.git"
        process = cli.start(command, url)
        with silent.accept()[0]:
            assert process.stop() == code
            until(lambda: not processes_in(url))


def test_other_bad_sources(cli, repo, closed_port):
    assert "--rev is empty" in one_message(cli("validate", repo.url, "--rev", ""))
    assert "neither a folder nor a git URL" in one_message(cli("validate", repo.path / "nope"))
    assert "--name: name: not a valid name; use at most 63" in one_message(
        cli("validate", repo, "--name", "Not Valid")
    )
    message = one_message(cli("validate", f"http://user:CANARY@127.0.0.1:{closed_port}/ops.git"))
    assert f"cannot fetch http://127.0.0.1:{closed_port}/ops.git" in message
    assert "CANARY" not in message
    repo.write("reconciler.yaml", "name: a\npaths:\n  - nope\n")
    assert "reconciler.yaml:3: " in one_message(cli("validate", repo))
    repo.write("reconciler.yaml", "name: a\nprun: false\n")
    assert "reconciler.yaml:2: prun is not a field; did you mean prune?" in one_message(cli("validate", repo))


@pytest.mark.parametrize("command", ["plan", "sync", "run", "status"])
def test_an_unreachable_cluster_and_a_denied_request(cli, cluster, repo, tmp_path, closed_port, command):
    arguments = [command] if command == "status" else [command, repo.write("a.yaml", config_map("a"))]
    config = json.loads(cluster.home.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{closed_port}"
    (tmp_path / "closed").write_text(json.dumps(config))
    message = one_message(cli.process(*arguments, "--kubeconfig", tmp_path / "closed"))
    assert (
        f"cannot reach the cluster at https://127.0.0.1:{closed_port}: the connection was refused" in message
    )

    message = one_message(cli.process(*arguments, "--kubeconfig", cluster.kubeconfig_as("nobody", tmp_path)))
    assert 'the cluster denied a request: User "nobody" cannot' in message


def test_a_denied_object_is_named_once_and_never_taken_for_absent(cli, cluster, repo, tmp_path):
    user, rbac = cluster.namespace, "rbac.authorization.k8s.io"
    cluster.apply(
        manifest(
            f"{rbac}/v1",
            "ClusterRole",
            user,
            rules=[{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}],
        ),
        manifest(
            f"{rbac}/v1",
            "ClusterRoleBinding",
            user,
            roleRef={"apiGroup": rbac, "kind": "ClusterRole", "name": user},
            subjects=[{"apiGroup": rbac, "kind": "User", "name": user}],
        ),
    )
    service = manifest("v1", "Service", "a", spec={"ports": [{"port": 80}]})
    repo.write("a.yaml", service, *(config_map(f"c{n}") for n in range(20))).commit()
    cli("sync", repo).expect(0)
    limited = ("--kubeconfig", cluster.kubeconfig_as(user, tmp_path))
    message, about_nodes = cli("plan", repo, *limited).expect(2).err.splitlines()
    assert 'cannot list resource "nodes"' in about_nodes
    assert message.startswith("error: a.yaml:")
    assert "cannot patch resource" in message

    repo.write("a.yaml", "").commit()
    assert 'cannot get resource "services"' in one_message(cli("sync", repo, *limited, "--allow-empty"))


@pytest.mark.parametrize("command", ["validate", "plan", "sync"])
def test_json_has_its_shape_on_failure_too(cli, repo, command):
    result = cli.json(command, repo.path / "nope").expect(2).json
    [finding] = result.pop("findings")
    if command == "plan":
        review = [
            result.pop(key)
            for key in (
                "verdict",
                "base",
                "offline",
                "settings",
                "created",
                "impact",
                "fit",
                "headroom",
                "policyPreview",
                "maintenance",
            )
        ]
        assert ("1 error" in review[0], any(review[1:])) == (True, False)
    assert result == {
        "version": 1,
        "revision": None,
        "uncommitted": False,
        "pinnedOver": None,
        "changes": [],
        "hooks": [],
        "healthy": None,
        "health": [],
        "moves": [],
        "isolations": [],
    }
    assert finding.keys() == {"severity", "rule", "message", "source"}


def test_a_missing_kubeconfig_is_never_replaced_by_another(cli, repo):
    assert "no kubeconfig at" in one_message(cli("plan", repo.write("a.yaml", config_map("a"))))


@pytest.mark.parametrize("command", ["render", "validate"])
def test_a_closed_output_pipe_does_not_exit_with_the_code_for_changes(repo, command):
    repo.write("a.yaml", config_map("a"))
    with subprocess.Popen(
        [*COMMAND, command, repo.path], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 2)


def test_only_options_that_destroy_nothing_come_from_the_environment(cli, cluster, repo, monkeypatch):
    repo.write("a.yaml", config_map("a"), config_map("b")).commit()
    for name, value in {"REPO": str(repo), "NAME": "from-env", "OUTPUT": "json", "PRUNE": "true"}.items():
        monkeypatch.setenv(f"RECONCILER_{name}", value)
    cli("sync").expect(0)
    repo.write("a.yaml", config_map("a"))
    assert cli("sync").expect(1).changes == [("delete", "ConfigMap", "b", "skipped")]
    assert cluster.state("inventory-from-env")
