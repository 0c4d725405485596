"""Plain requests to a sandbox. Tests poll a lot, and each kubectl costs a tenth of a second of CPU."""

import base64
import json
import ssl
from functools import cache

import urllib3

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class Api:
    def __init__(self, kubeconfig):
        config = json.loads(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self._pool, self._kinds = _shared(cluster["server"], cluster["certificate-authority-data"])
        self._token = config["users"][0]["user"]["token"]

    def send(self, method, path, body=None, accept="application/json", content=None):
        """Return the response, whatever its status."""
        content = content or ("application/merge-patch+json" if method == "PATCH" else "application/json")
        headers = {"Authorization": f"Bearer {self._token}", "Accept": accept, "Content-Type": content}
        return self._pool.request(
            method, path, body=None if body is None else json.dumps(body), headers=headers
        )

    def request(self, method, path, body=None, accept="application/json", content=None):
        """None for a 404."""
        answer = self.send(method, path, body, accept, content)
        assert answer.status < 300 or answer.status == 404, answer.data
        return None if answer.status == 404 else answer.json() if "json" in accept else answer.data

    def path(self, kind, namespace, name=""):
        """`kind` is any name that kubectl would take."""
        if kind not in self._kinds:
            self._discover()
        prefix, plural, namespaced = self._kinds[kind]
        return "/".join(
            filter(None, (prefix, namespaced and namespace and f"namespaces/{namespace}", plural, name))
        )

    def _discover(self):
        kinds = {}
        for group, prefix, plural, namespaced, other_names in self._resources():
            for word in (plural, *other_names):
                kinds.setdefault(word, (prefix, plural, namespaced))
                kinds.setdefault(f"{word}.{group}", (prefix, plural, namespaced))
        self._kinds |= kinds

    def _resources(self):
        for root in ("/api", "/apis"):
            listing = self.request("GET", root, accept=f"{_DISCOVERY},application/json")
            if "items" not in listing:
                yield from self._resources_of_old_server(root, listing)
            for group in listing.get("items", []):
                name = group["metadata"].get("name", "")
                for version in group["versions"]:
                    prefix = "/".join(filter(None, (root, name, version["version"])))
                    for item in version.get("resources", []):
                        names = (item["singularResource"], *item.get("shortNames", []))
                        yield name, prefix, item["resource"], item["scope"] == "Namespaced", names

    def _resources_of_old_server(self, root, listing):
        """A server without aggregated discovery takes one request for each API version."""
        versions = listing.get("versions") or [
            version["groupVersion"] for group in listing["groups"] for version in group["versions"]
        ]
        for version in versions:
            for item in (self.request("GET", f"{root}/{version}") or {}).get("resources", []):
                if "/" not in item["name"]:
                    names = (item["kind"].lower(), *item.get("shortNames", []))
                    yield (
                        version.rpartition("/")[0],
                        f"{root}/{version}",
                        item["name"],
                        item["namespaced"],
                        names,
                    )


@cache
def _shared(server, authority):
    """A TLS handshake costs five times what a request does."""
    trust = ssl.create_default_context(cadata=base64.b64decode(authority).decode())
    return urllib3.connection_from_url(server, ssl_context=trust, maxsize=8, retries=False), {}
