"""Watches against the real API server, through a proxy that throttles, stalls and expires them."""

import asyncio
import json

import pytest

from reconciler.core.errors import Failure
from reconciler.core.resources import CONFIG_MAPS, POD_GROUPS
from reconciler.kube import client as client_module
from reconciler.kube import credentials, informer
from reconciler.kube.client import Client
from reconciler.kube.discovery import ApiGroups
from reconciler.kube.informer import Informer
from tests.support.objects import config_map, manifest
from tests.support.proxy import Proxy


@pytest.fixture
def proxy(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(informer, "_FIRST_RETRY_SECONDS", 0.05)
    with Proxy(cluster.home.kubeconfig, tmp_path).serving() as proxy:
        yield proxy


def put(cluster, name, value):
    cluster.server_side_apply(config_map(name, {"namespace": cluster.namespace}, key=value))


def follows_a_change(cluster, kubeconfig):
    """List, then delete, edit and create one object each, and return the changes once the watch has them."""
    put(cluster, "gone", "1")
    put(cluster, "edited", "1")

    async def scenario():
        async with Client.connect(str(kubeconfig)) as client, asyncio.timeout(60):
            copy = Informer(
                client, CONFIG_MAPS, lambda body: body["data"].get("key"), namespace=cluster.namespace
            )
            await copy.load()
            assert copy.changes() is None
            cluster.delete("configmap", "gone")
            put(cluster, "edited", "2")
            put(cluster, "new", "3")
            changed = asyncio.Event()
            watching = asyncio.create_task(copy.run(changed.set))
            while not (copy.current and sorted(copy.items.values()) == ["2", "3"]):
                await changed.wait()
                changed.clear()
            watching.cancel()
            return copy.changes()

    return asyncio.run(scenario())


def first_watches(proxy, number, meddle):
    def only_those(request, query):
        if "watch" in query and len(queries_with(proxy, "watch")) <= number:
            return meddle(query)
        return None

    proxy.meddle = only_those


def queries_with(proxy, key):
    return [query for _, _, query in proxy.seen if key in query]


@pytest.mark.parametrize("status", [410, 504])
def test_a_watch_that_has_lost_its_place_lists_again(cluster, proxy, status):
    first_watches(proxy, 1, lambda query: status)
    assert follows_a_change(cluster, proxy.kubeconfig) is None
    assert len(queries_with(proxy, "limit")) == 2


def test_a_watch_that_the_server_ends_as_expired_lists_again(cluster, proxy, caplog):
    """The server remembers nothing of a custom kind from before its CRD."""
    first_watches(proxy, 1, lambda query: query.update(resourceVersion="1"))

    async def scenario():
        async with Client.connect(str(proxy.kubeconfig)) as client, asyncio.timeout(60):
            copy, listed = Informer(client, POD_GROUPS, dict), asyncio.Event()
            await copy.load()
            watching = asyncio.create_task(copy.run(listed.set))
            await listed.wait()
            watching.cancel()
            return copy.current

    assert asyncio.run(scenario())
    assert (len(queries_with(proxy, "limit")), caplog.messages) == (2, [])


def test_a_throttled_watch_goes_on_from_its_place_with_no_list(cluster, proxy):
    first_watches(proxy, 2, lambda query: 429)
    removed, added = follows_a_change(cluster, proxy.kubeconfig)
    assert (sorted(removed), sorted(added)) == (["1", "1"], ["2", "3"])
    assert (len(queries_with(proxy, "limit")), len(queries_with(proxy, "watch"))) == (1, 3)


def test_a_throttled_list_is_tried_again(cluster, proxy):
    proxy.meddle = lambda request, query: 429 if queries_with(proxy, "limit") == [query] else None
    assert follows_a_change(cluster, proxy.kubeconfig)
    assert len(queries_with(proxy, "limit")) == 2


def test_a_stream_that_goes_silent_is_given_up(cluster, proxy, monkeypatch):
    monkeypatch.setattr(client_module, "_WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(client_module, "_WATCH_GRACE_SECONDS", 0.5)
    first_watches(proxy, 1, lambda query: Proxy.STALL)
    assert follows_a_change(cluster, proxy.kubeconfig) is None


@pytest.mark.parametrize("where", ["tokenFile", "in-a-pod"])
def test_a_rotated_token_is_read_when_the_old_one_is_refused(cluster, tmp_path, monkeypatch, where):
    config, token = json.loads(cluster.home.kubeconfig.read_text()), tmp_path / "token"
    token.write_text("expired")
    if where == "tokenFile":
        config["users"][0]["user"] = {"tokenFile": str(token)}
        (kubeconfig := tmp_path / "config").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    else:
        monkeypatch.delenv("KUBECONFIG")
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv(
            "KUBERNETES_SERVICE_PORT", config["clusters"][0]["cluster"]["server"].rpartition(":")[2]
        )
        monkeypatch.setattr(credentials.incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
        monkeypatch.setattr(
            credentials.incluster_config, "SERVICE_CERT_FILENAME", str(cluster.home.run / "ca.pem")
        )
    put(cluster, "a", "1")

    async def scenario():
        async with Client.connect(None) as client, asyncio.timeout(60):
            copy = Informer(
                client, CONFIG_MAPS, lambda body: body["data"].get("key"), namespace=cluster.namespace
            )
            with pytest.raises(Failure, match="does not accept"):
                await copy.load()
            token.write_text(cluster.token_of("npu-reconciler"))
            listed = asyncio.Event()
            watching = asyncio.create_task(copy.run(listed.set))
            async with asyncio.timeout(credentials._REFRESH_SECONDS / 2):
                await listed.wait()
            watching.cancel()
            return list(copy.items.values())

    assert asyncio.run(scenario()) == ["1"]


def test_a_kind_that_may_not_be_listed_is_left_out_until_the_permission_is_granted(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr(informer, "_CRD_POLL_SECONDS", 0.1)
    user, rbac = cluster.namespace, "rbac.authorization.k8s.io"
    rules = [{"apiGroups": ["scheduling.volcano.sh"], "resources": ["podgroups"], "verbs": ["list", "watch"]}]
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": user},
        "subjects": [{"kind": "User", "name": user}],
    }

    async def scenario():
        kubeconfig = cluster.kubeconfig_as(user, tmp_path)
        async with Client.connect(str(kubeconfig)) as client, asyncio.timeout(60):
            copy = Informer(client, POD_GROUPS, dict, namespace=cluster.namespace, groups=ApiGroups(client))
            await copy.load()
            assert (copy.current, copy.served) == (True, False)
            changed = asyncio.Event()
            watching = asyncio.create_task(copy.run(changed.set))
            cluster.apply(
                manifest(f"{rbac}/v1", "Role", user, rules=rules),
                manifest(f"{rbac}/v1", "RoleBinding", user, **binding),
            )
            await changed.wait()
            watching.cancel()
            assert copy.served

    asyncio.run(scenario())
