"""Which proxy is chosen for an API server, and requests through real proxies on loopback."""

import json
import socket

import pytest
from yarl import URL

from reconciler.core.errors import Failure
from reconciler.kube.proxies import choose_proxy
from tests.support.tunnels import tunnel

PROXY = "http://proxy.example:3128"
# NO_PROXY, the server, and whether Go's net/http connects directly.
NO_PROXY_CASES = [
    ("10.0.0.0/8", "10.1.2.3:6443", True),
    ("10.9.9.9/8", "10.1.2.3:6443", True),
    ("10.0.0.0/8", "11.1.2.3:6443", False),
    ("10.0.0.0/8", "api.corp.example", False),
    ("fd00::/8", "[fd00::1]:6443", True),
    ("fd00::/8", "10.1.2.3", False),
    ("fd00:0::1", "[fd00::1]:6443", True),
    ("[fd00::1]:6443", "[fd00::1]:6443", True),
    ("[fd00::1]:443", "[fd00::1]:6443", False),
    ("10.1.2.3", "10.1.2.3:6443", True),
    ("10.1.2.3:6443", "10.1.2.3:6443", True),
    ("10.1.2.3:443", "10.1.2.3:6443", False),
    ("2.3", "10.1.2.3", False),
    ("api.corp.example:6443", "api.corp.example:6443", True),
    ("api.corp.example:443", "api.corp.example", True),
    ("api.corp.example:443", "api.corp.example:6443", False),
    ("corp.example", "api.corp.example", True),
    ("corp.example", "corp.example", True),
    ("corp.example", "notcorp.example", False),
    (".corp.example", "api.corp.example", True),
    (".corp.example", "corp.example", False),
    ("*.corp.example", "a.b.corp.example", True),
    ("*.corp.example:6443", "api.corp.example:6443", True),
    ("*.corp.example", "corp.example", False),
    ("a.example, CORP.Example ,", "API.corp.example", True),
    ("a.example,*", "10.1.2.3", True),
    (":6443,[,10.0.0.0/99,a:b", "10.1.2.3:6443", False),
    ("", "localhost:6443", True),
    ("", "127.0.0.2:6443", True),
    ("", "[::1]:6443", True),
    ("", "127.example", False),
]


@pytest.mark.parametrize(("no_proxy", "server", "is_direct"), NO_PROXY_CASES)
def test_no_proxy_is_read_as_kubectl_reads_it(no_proxy, server, is_direct):
    proxy = choose_proxy(URL(f"https://{server}"), None, {"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy})
    assert (proxy is None) == is_direct


@pytest.mark.parametrize(
    ("proxy_url", "environment", "expected"),
    [
        (None, {"https_proxy": "proxy.example:3128"}, PROXY),
        (None, {"HTTPS_PROXY": PROXY, "https_proxy": "http://other.example"}, PROXY),
        (None, {"HTTPS_PROXY": "", "https_proxy": PROXY}, PROXY),
        (None, {"HTTPS_PROXY": PROXY, "no_proxy": "api.example"}, None),
        (None, {"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, None),
        (PROXY, {"HTTPS_PROXY": "http://other.example", "NO_PROXY": "*"}, PROXY),
    ],
    ids=[
        "no-scheme",
        "upper-case-first",
        "empty",
        "lower-case-no-proxy",
        "other-variables",
        "kubeconfig-first",
    ],
)
def test_the_proxy_is_chosen_as_kubectl_chooses_it(proxy_url, environment, expected):
    proxy = choose_proxy(URL("https://api.example"), proxy_url, environment)
    assert (proxy and str(proxy.url)) == expected


@pytest.mark.parametrize("url", ["ftp://me:CANARY@proxy.example", "http://me:CANARY@proxy.example:port"])
def test_an_unusable_proxy_is_refused_without_its_password(url):
    with pytest.raises(Failure, match="proxy-url is not a usable proxy") as raised:
        choose_proxy(URL("https://api.example"), url, {})
    assert "CANARY" not in str(raised.value)


@pytest.fixture
def behind_proxy(cluster, tmp_path, monkeypatch):
    """Yield a proxy, and a function that writes a kubeconfig for a server that only the proxy knows."""
    config = json.loads(cluster.home.kubeconfig.read_text())
    port = URL(config["clusters"][0]["cluster"]["server"]).port
    for name in ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)

    def write(**settings):
        named = {"server": f"https://api.cluster.invalid:{port}", "tls-server-name": "localhost"}
        config["clusters"][0]["cluster"] |= named | {key.replace("_", "-"): settings[key] for key in settings}
        (tmp_path / "config").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))

    with tunnel(port) as proxy:
        yield proxy, write


@pytest.mark.system
@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize("setting", ["proxy-url", "HTTPS_PROXY"])
def test_requests_go_through_the_proxy_with_its_password(cli, behind_proxy, monkeypatch, scheme, setting):
    proxy, write = behind_proxy
    proxy.login = "me:p@ss"
    url = f"{scheme}://me:p%40ss@{proxy.address}"
    if setting == "proxy-url":
        write(proxy_url=url)
    else:
        write()
        monkeypatch.setenv(setting, url)
    cli("status").expect(0)
    assert proxy.seen == {(scheme, "api.cluster.invalid")}


@pytest.mark.system
@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_an_error_names_the_proxy_but_not_its_password(cli, behind_proxy, scheme):
    proxy, write = behind_proxy

    def error_through(address, **settings):
        write(proxy_url=f"{scheme}://me:CANARY@{address}", **settings)
        message = " ".join(cli("status").expect(2).err.split())
        assert f"through the proxy {scheme}://{address} (from the kubeconfig's proxy-url)" in message
        assert "CANARY" not in message
        return message

    assert "the proxy responded with" in error_through(proxy.address)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "the proxy cannot be reached" in error_through(f"127.0.0.1:{closed.getsockname()[1]}")
    proxy.login = "me:CANARY"
    assert "certificate is for another host name" in error_through(proxy.address, tls_server_name="other")
