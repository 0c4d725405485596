"""The client and its credentials, against a real API server."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from reconciler.core.resources import CONFIG_MAPS, PODS
from reconciler.kube.client import Client
from reconciler.kube.informer import Informer
from tests.support.objects import config_map, manifest
from tests.support.waiting import until


def on(cluster, scenario):
    async def connected():
        async with Client.connect(str(cluster.home.kubeconfig)) as client, asyncio.timeout(60):
            return await scenario(client)

    return asyncio.run(connected())


@pytest.mark.parametrize("how", ["evict", "delete"])
def test_a_removal_spares_a_later_pod_of_the_same_name(cluster, how):
    until(lambda: cluster.get("serviceaccount", "default"))
    cluster.apply(manifest("v1", "Pod", "a", spec={"containers": [{"name": "a", "image": "a"}]}))
    uid = cluster.get("pod", "a")["metadata"]["uid"]

    def remove(uid):
        if how == "evict":
            on(cluster, lambda client: client.evict(cluster.namespace, "a", uid))
        else:
            on(cluster, lambda client: client.delete(PODS, cluster.namespace, "a", uid, at_once=True))

    remove("an-earlier-pod")
    assert (cluster.names("pods"), cluster.terminating()) == ({"a"}, set())
    remove(uid)
    remove(uid)
    assert cluster.names("pods") == set()


def test_an_informer_lists_in_pages_and_follows_large_events(cluster):
    labels = {"labels": {"set": "many"}}
    items = [config_map(f"c{n}", labels | {"namespace": cluster.namespace}) for n in range(510)]
    cluster.kubectl(
        "create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    )

    async def scenario(client):
        informer = Informer(
            client,
            CONFIG_MAPS,
            lambda body: len(body["data"]["key"]),
            namespace=cluster.namespace,
            selector="set=many",
        )
        await informer.load()
        assert len(informer.items) == 510
        changed = asyncio.Event()
        watching = asyncio.create_task(informer.run(changed.set))
        cluster.kubectl("delete", "configmap", "c0")
        await client.merge(CONFIG_MAPS, items[1] | {"data": {"key": "x" * 900_000}})
        while informer.items[cluster.namespace, "c1"] != 900_000:
            await changed.wait()
            changed.clear()
        watching.cancel()
        return len(informer.items)

    assert on(cluster, scenario) == 509


def test_the_first_kubeconfig_decides_the_context_as_in_kubectl(cli, cluster, tmp_path, monkeypatch):
    other = json.loads(
        cluster.home.kubeconfig.read_text().replace("sandbox", "other").replace("admin", "nobody")
    )
    other["users"][0]["user"]["token"] = "wrong"
    (tmp_path / "other").write_text(json.dumps(other))
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join([str(cluster.home.kubeconfig), str(tmp_path / "other")]))
    cli("status").expect(0)
    assert "does not accept the credentials" in cli("status", "--context", "other").expect(2).err
    assert "did you mean other?" in cli("status", "--context", "othr").expect(2).err


@pytest.mark.parametrize(
    "text",
    [
        'users: [{name: a, user: {token: "CANARY}}]',
        "current-context: a\ncontexts: [{name: a, context: {user: a}}]\nusers: [{name: a, token: CANARY}]",
        "CANARY",
    ],
    ids=["invalid-yaml", "misplaced-token", "not-a-mapping"],
)
def test_a_broken_kubeconfig_is_not_quoted(cli, tmp_path, text):
    (tmp_path / "config").write_text(text)
    message = cli("status", "--kubeconfig", tmp_path / "config").expect(2).err
    assert "not a usable kubeconfig" in message
    assert "CANARY" not in message


def modules_loaded_by(code):
    command = [sys.executable, "-c", f"import sys\n{code}\nprint(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_only_commands_that_reach_a_cluster_import_the_slow_client_libraries():
    assert not {"kubernetes", "aiohttp"} & modules_loaded_by("import reconciler.cli.main")
    assert "kubernetes.aio.config" in modules_loaded_by("import reconciler.kube.client")


def test_importing_the_client_leaves_the_kubernetes_package_whole():
    assert modules_loaded_by("import reconciler.kube.client, kubernetes; kubernetes.config.load_kube_config")
