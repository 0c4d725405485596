"""Plain requests to a sandbox. Tests poll a lot, and each kubectl costs a tenth of a second of CPU."""

import base64
import json
import ssl
import urllib.error
import urllib.request

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class Api:
    def __init__(self, kubeconfig):
        config = json.loads(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        trust = ssl.create_default_context(
            cadata=base64.b64decode(cluster["certificate-authority-data"]).decode()
        )
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        self._server, self._token = cluster["server"], config["users"][0]["user"]["token"]
        self._kinds = {}

    def request(self, method, path, body=None, accept="application/json"):
        """None for a 404."""
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Accept": accept, "Content-Type": content}
        data = None if body is None else json.dumps(body).encode()
        try:
            with self._opener.open(
                urllib.request.Request(self._server + path, data, headers, method=method)
            ) as answer:
                return json.load(answer)
        except urllib.error.HTTPError as refusal:
            with refusal:
                if refusal.code != 404:
                    raise AssertionError(refusal.read()) from None
            return None

    def path(self, kind, namespace, name=""):
        """`kind` is any name that kubectl would take."""
        if kind not in self._kinds:
            self._discover()
        prefix, plural, namespaced = self._kinds[kind]
        return "/".join(
            filter(None, (prefix, namespaced and namespace and f"namespaces/{namespace}", plural, name))
        )

    def _discover(self):
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, accept=_DISCOVERY)["items"]:
                name = group["metadata"].get("name", "")
                for version in group["versions"]:
                    for each in version.get("resources", []):
                        prefix = "/".join(filter(None, (root, name, version["version"])))
                        found = prefix, each["resource"], each["scope"] == "Namespaced"
                        for word in (each["resource"], each["singularResource"], *each.get("shortNames", [])):
                            self._kinds.setdefault(word, found)
                            self._kinds.setdefault(f"{word}.{name}", found)
