"""Credential plugins and client certificates, against a real API server, and compared with kubectl."""

import asyncio
import json
import os
import pty
import subprocess
from datetime import UTC, datetime, timedelta

import psutil
import pytest
import trustme

from reconciler.core.errors import Failure
from reconciler.kube import exec_plugin
from reconciler.kube.client import Client
from tests.support.cli import COMMAND
from tests.support.waiting import until

pytestmark = pytest.mark.system

API_VERSION = "client.authentication.k8s.io/v1"
# Its nth run prints the file `answer-n`, or else the file `answer`.
SCRIPT = """#!/bin/sh
cd "$(dirname "$0")"
printf '%s\\n' "$KUBERNETES_EXEC_INFO" | head -n 1 >> runs
run=$(wc -l < runs)
{commands}
cat "answer-$run" 2>/dev/null || cat answer
"""


class Plugin:
    """A plugin and a kubeconfig, in a folder that is not the working directory."""

    def __init__(self, cluster, folder):
        self.folder = folder
        self.kubeconfig = folder / "config"
        self.config = json.loads(cluster.home.kubeconfig.read_text())
        self.token = self.config["users"][0]["user"]["token"]
        self._run = cluster.home.run

    def install(self, commands="", user=None, **options):
        (self.folder / "plugin").write_text(SCRIPT.format(commands=commands))
        (self.folder / "plugin").chmod(0o700)
        section = {"apiVersion": API_VERSION, "command": "./plugin", "interactiveMode": "IfAvailable"}
        self.config["users"][0]["user"] = {"exec": section | options, **(user or {})}
        self.kubeconfig.write_text(json.dumps(self.config))

    def answer(self, run=None, seconds=None, **status):
        if seconds is not None:
            status["expirationTimestamp"] = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
        credential = {"apiVersion": API_VERSION, "kind": "ExecCredential", "status": status}
        (self.folder / (f"answer-{run}" if run else "answer")).write_text(json.dumps(credential))

    def certificate(self, user, **validity):
        authority = trustme.CA.from_pem(
            *((self._run / name).read_bytes() for name in ("ca.pem", "ca-key.pem"))
        )
        issued = authority.issue_cert(user, common_name=user, organization_name="system:masters", **validity)
        return {
            "clientCertificateData": issued.cert_chain_pems[0].bytes().decode(),
            "clientKeyData": issued.private_key_pem.bytes().decode(),
        }

    @property
    def runs(self):
        path = self.folder / "runs"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def connected(self, scenario):
        async def run():
            async with Client.connect(str(self.kubeconfig)) as client, asyncio.timeout(60):
                return await scenario(client)

        return asyncio.run(run())


@pytest.fixture
def plugin(cluster, tmp_path, monkeypatch):
    (tmp_path / "kube").mkdir()
    plugin = Plugin(cluster, tmp_path / "kube")
    plugin.answer(token=plugin.token)
    monkeypatch.setenv("KUBECONFIG", str(plugin.kubeconfig))
    return plugin


async def user_of(client):
    review = await client._request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={})
    return review.body["status"]["userInfo"]["username"]


async def until_user_is(client, name):
    while await user_of(client) != name:  # noqa: ASYNC110
        await asyncio.sleep(0.05)


@pytest.mark.parametrize("provide", [True, False], ids=["with-cluster-info", "without"])
def test_a_plugin_is_found_and_called_as_kubectl_does_it(cli, plugin, bin_dir, capfd, provide):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    plugin.config["clusters"][0]["cluster"] |= {"extensions": [extension], "tls-server-name": "localhost"}
    plugin.install(
        'echo "$GREETING $1" >&2',
        provideClusterInfo=provide,
        interactiveMode="Never",
        args=["the browser"],
        env=[{"name": "GREETING", "value": "please open"}],
    )
    cli("status").expect(0)
    assert capfd.readouterr().err == "please open the browser\n"
    subprocess.run([bin_dir / "kubectl", "get", "--raw", "/version"], check=True, capture_output=True)
    ours, kubectls = plugin.runs
    assert ours == kubectls


def test_a_plugin_can_read_from_the_terminal(plugin):
    plugin.install('read -r typed; [ "$typed" = 123456 ] || exit 1', interactiveMode="Always")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"123456\n")
    done = subprocess.run([*COMMAND, "status"], stdin=terminal, capture_output=True, text=True)
    os.close(keyboard)
    os.close(terminal)
    assert done.returncode == 0, done.stderr
    assert [run["spec"] for run in plugin.runs] == [{"interactive": True}]


def test_a_token_in_the_kubeconfig_takes_precedence(cli, plugin, bin_dir):
    plugin.install(user={"token": plugin.token})
    cli("status").expect(0)
    subprocess.run([bin_dir / "kubectl", "get", "--raw", "/version"], check=True, capture_output=True)
    assert plugin.runs == []


def test_a_rejected_token_is_fetched_again_although_it_has_not_expired(cli, plugin):
    plugin.install()
    plugin.answer(1, seconds=3600, token="revoked")
    cli("status").expect(0)
    assert len(plugin.runs) == 2


def test_tokens_that_never_work_end_the_command(cli, plugin):
    plugin.install('sed -i "s/wrong/wrong$run/" answer')
    plugin.answer(token="wrong")
    assert "does not accept the credentials" in cli("status").expect(2).err
    assert len(plugin.runs) < 5


def test_requests_on_two_event_loops_share_one_renewal(plugin):
    plugin.install()
    plugin.answer(1, **plugin.certificate("first", not_after=datetime.now(UTC) + timedelta(seconds=3)))
    plugin.answer(**plugin.certificate("second"))

    async def on_another_loop(client):
        async with client.another() as other:
            await until_user_is(other, "second")

    async def scenario(client):
        other = asyncio.to_thread(asyncio.run, on_another_loop(client))
        await asyncio.gather(other, *(until_user_is(client, "second") for _ in range(5)))

    plugin.connected(scenario)
    assert len(plugin.runs) == 2


def test_an_expired_certificate_is_replaced_on_connections_that_are_open(plugin):
    plugin.install()
    plugin.answer(1, seconds=2, **plugin.certificate("first"))
    plugin.answer(**plugin.certificate("second"))
    plugin.connected(lambda client: until_user_is(client, "second"))
    assert len(plugin.runs) == 2


def test_requests_do_not_wait_for_an_early_renewal(plugin, monkeypatch):
    monkeypatch.setattr("reconciler.kube.logins._RENEW_AFTER", 0)
    plugin.install('[ "$run" = 1 ] || until [ -e go ]; do sleep 0.05; done')
    plugin.answer(1, seconds=3600, token=plugin.token)
    plugin.answer(**plugin.certificate("second"))

    async def scenario(client):
        await asyncio.to_thread(until, lambda: len(plugin.runs) == 2)
        assert await user_of(client) == "admin"
        (plugin.folder / "go").touch()
        await until_user_is(client, "second")

    plugin.connected(scenario)


def test_a_plugin_that_fails_for_a_while_is_tried_again(plugin):
    plugin.install('[ "$run" = 1 ] || [ -e go ] || exit 7')
    plugin.answer(1, seconds=-1, token=plugin.token)

    async def scenario(client):
        with pytest.raises(Failure, match="exited with code 7"):
            await user_of(client)
        (plugin.folder / "go").touch()
        while isinstance((await asyncio.gather(user_of(client), return_exceptions=True))[0], Failure):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return await user_of(client)

    assert plugin.connected(scenario) == "admin"


def test_a_plugin_that_hangs_is_killed_with_its_children(cli, plugin, monkeypatch):
    monkeypatch.setattr(exec_plugin, "_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(os, "isatty", lambda descriptor: False)
    plugin.install("sleep 100 & echo $! > child; wait")
    assert "did not finish in 1s" in cli("status").expect(2).err
    child = int((plugin.folder / "child").read_text())
    until(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE, 10)


@pytest.mark.parametrize(
    ("options", "status", "expected"),
    [
        ({"commands": "echo CANARY; exit 3"}, {}, "exited with code 3"),
        ({"commands": "echo CANARY; exit"}, {}, "did not print an ExecCredential"),
        ({}, {"token": "CANARY", "expirationTimestamp": "soon"}, "did not print an ExecCredential"),
        ({}, {"clientKeyData": "CANARY"}, "printed neither a token nor a certificate"),
        ({}, {"clientKeyData": "CANARY", "clientCertificateData": "CANARY"}, "is not valid"),
        ({"apiVersion": f"{API_VERSION}beta1"}, {"token": "CANARY"}, "correct exec.apiVersion"),
        ({"command": "no-such-plugin", "installHint": "brew\ninstall it"}, {}, "brew install it"),
        ({"interactiveMode": "Always"}, {}, "standard input is not a terminal"),
    ],
    ids=["fails", "no-json", "bad-time", "only-a-key", "bad-key", "other-version", "missing", "no-terminal"],
)
def test_a_broken_plugin_is_named_but_not_quoted(cli, plugin, monkeypatch, options, status, expected):
    monkeypatch.setattr(os, "isatty", lambda descriptor: False)
    plugin.install(args=["--secret=CANARY"], **options)
    plugin.answer(**status)
    message = " ".join(cli("status").expect(2).err.split())
    assert "the credential plugin" in message
    assert expected in message
    assert "CANARY" not in message


def test_rotated_certificate_files_are_read_again(plugin, monkeypatch):
    monkeypatch.setattr("reconciler.kube.credentials._REFRESH_SECONDS", 0)

    def issue(user):
        for name, text in zip(("cert.pem", "key.pem"), plugin.certificate(user).values(), strict=True):
            (plugin.folder / name).write_text(text)

    issue("first")
    plugin.install(user={"client-certificate": "cert.pem", "client-key": "key.pem"})

    async def scenario(client):
        assert await user_of(client) == "first"
        issue("second")
        await until_user_is(client, "second")

    plugin.connected(scenario)
