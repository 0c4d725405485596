"""Admission control that a test decides: a webhook on loopback, or a policy that denies requests."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

from tests.support.objects import manifest
from tests.support.waiting import until

DOWN = object()


@contextmanager
def admission_webhook(cluster, decide, resource="configmaps", group="", patch=None):
    """Yields a webhook configuration for the test's namespace, and deletes it from the cluster afterwards.

    `decide` takes the object. It returns None to allow it, a message to deny it, or `DOWN` to answer 503.
    With a JSON `patch`, the webhook is a mutating one that runs only when an object is created.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            verdict = decide(request["object"])
            response = {
                "uid": request["uid"],
                "allowed": verdict is None,
                "status": {"message": str(verdict)},
            }
            if patch:
                response |= {
                    "patchType": "JSONPatch",
                    "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
                }
            body = json.dumps(review | {"response": response}).encode()
            self.send_response(503 if verdict is DOWN else 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    webhook = {
        "name": "policy.example.com",
        "clientConfig": {
            "url": f"https://127.0.0.1:{server.server_port}/",
            "caBundle": base64.b64encode(authority.cert_pem.bytes()).decode(),
        },
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
        "rules": [
            {
                "apiGroups": [group],
                "apiVersions": ["*"],
                "operations": ["CREATE"] if patch else ["CREATE", "UPDATE"],
                "resources": [resource],
            }
        ],
    }
    kind = "MutatingWebhookConfiguration" if patch else "ValidatingWebhookConfiguration"
    try:
        yield manifest(
            "admissionregistration.k8s.io/v1", kind, f"hook-{cluster.namespace}", webhooks=[webhook]
        )
    finally:
        cluster.delete(kind.lower(), f"hook-{cluster.namespace}")
        server.shutdown()
        server.server_close()


def is_refused(cluster, kind, body):
    """Whether the API server refuses a dry-run creation of `body` in the test's namespace."""
    try:
        cluster.api.request("POST", f"{cluster.api.path(kind, cluster.namespace)}?dryRun=All", body)
    except AssertionError:
        return True
    return False


@contextmanager
def denying(cluster, constraints, is_denied):
    """Deny the requests that match `constraints`. `is_denied` tells when the server has seen the change."""
    name, version = cluster.namespace, "admissionregistration.k8s.io/v1"
    policy = {"matchConstraints": constraints, "validations": [{"expression": "false"}]}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    try:
        cluster.apply(
            manifest(version, "ValidatingAdmissionPolicy", name, spec=policy),
            manifest(version, "ValidatingAdmissionPolicyBinding", name, spec=binding),
        )
        until(is_denied)
        yield
    finally:
        cluster.delete("validatingadmissionpolicybinding", name)
        cluster.delete("validatingadmissionpolicy", name)
    until(lambda: not is_denied())
