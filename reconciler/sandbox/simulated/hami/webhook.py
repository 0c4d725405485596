"""Simulates HAMi's admission webhook, which sends the pods that ask for its chips to its scheduler."""

import asyncio
import base64
import copy
import json
import re
import ssl
from collections.abc import Collection
from contextlib import closing, suppress

from reconciler.core.errors import Failure
from reconciler.core.objects import Json, dig
from reconciler.core.resources import PODS, Resource
from reconciler.kube.client import Client
from reconciler.sandbox.settings import SandboxFolder
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.hami import annotations, scheduler, sharing
from reconciler.sandbox.simulated.hami.models import PAIRED_WORD, model_of

_CONFIGURATIONS = Resource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    namespaced=False,
)
_MAX_PROBES = 300
_NOT_IGNORED = {"matchExpressions": [{"key": "hami.io/webhook", "operator": "NotIn", "values": ["ignore"]}]}


class PodDenied(Exception):
    """The webhook's refusal of a pod, with the reason."""


def admitted_spec(pod: Json, words: Collection[str]) -> Json:
    """Return a new pod's spec as the webhook changes it. Raise `PodDenied` if the webhook refuses the pod."""
    pod = copy.deepcopy(pod)
    spec: Json = pod["spec"]
    if spec.get("schedulerName", "") not in ("", "default-scheduler", scheduler.NAME):
        return spec
    containers = helpers.all_containers(pod)
    requests = [
        (container, word)
        for container in containers
        for word in words
        if sharing.request_of(container, word).chips
    ]
    if not requests:
        return spec
    for container, word in requests:
        _set_memory(container, word, is_soft=annotations.is_soft_sliced(pod))
        if word == PAIRED_WORD:
            _round_to_cards(container)
    for container in containers:
        if dig(container, "securityContext", "privileged"):
            raise PodDenied(f"container {container['name']} is privileged")
    if spec.get("nodeName"):
        raise PodDenied("pod has node assigned")
    return spec | {"schedulerName": scheduler.NAME}


def _round_to_cards(container: Json) -> None:
    """Turn a request for one chip into a request for a card, as with the chart's default `superPod: true`."""
    chips = sharing.request_of(container, PAIRED_WORD).chips
    if chips == 1:
        _set_request(container, f"huawei.com/{PAIRED_WORD}", 2)
    elif chips % 2:
        raise PodDenied(f"{PAIRED_WORD} device request must be 1 or 2*n, got {chips}")


def _set_memory(container: Json, word: str, *, is_soft: bool) -> None:
    """Round a container's memory up to a template's, or to a whole chip's if the container names none."""
    model, request = model_of(word), sharing.request_of(container, word)
    _, memory_resource, core_resource = sharing.resources_of(word)
    memory = request.memory if is_soft else model.rounded(request.memory)
    if request.cores and not is_soft:
        raise PodDenied(f"{core_resource} is only supported in hami-core (soft split) mode")
    if memory is None:
        raise PodDenied(f"{memory_resource} {request.memory} is invalid")
    if request.chips > 1 and memory != model.memory and not is_soft:
        raise PodDenied("vNPU not supported for multiple devices")
    _set_request(container, memory_resource, memory)


def _set_request(container: Json, resource: str, amount: int) -> None:
    for bound in ("limits", "requests"):
        container["resources"].setdefault(bound, {})[resource] = str(amount)


class SimulatedHamiWebhook:
    """Answers the API server's admission requests on loopback. `words` names the models of chip."""

    def __init__(self, client: Client, home: SandboxFolder, words: Collection[str]) -> None:
        self._client = client
        self._home = home
        self._words = words
        self._is_called = False

    async def start(self) -> None:
        """Listen until this process ends, and return once the API server calls the webhook."""
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._home.certificate, self._home.private_key)
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls)
        await self._client.create(_CONFIGURATIONS, self._configuration(server.sockets[0].getsockname()[1]))
        container = {"name": "main", "image": "example.com/probe:1"}
        probe = {"metadata": {"namespace": "default", "name": "probe"}, "spec": {"containers": [container]}}
        for _ in range(_MAX_PROBES):
            await self._client.create(PODS, probe, dry_run=True)
            if self._is_called:
                return
            await asyncio.sleep(0.1)
        log = self._home.log_of("kube-apiserver")
        raise Failure(
            "sandbox",
            f"the API server does not call HAMi's simulated webhook; see {log}",
        )

    def _configuration(self, port: int) -> Json:
        authority = base64.b64encode(self._home.authority.read_bytes()).decode()
        webhook = {
            "name": "vgpu.hami.io",
            "clientConfig": {"url": f"https://127.0.0.1:{port}/webhook", "caBundle": authority},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ],
            "namespaceSelector": _NOT_IGNORED,
            "objectSelector": _NOT_IGNORED,
            "admissionReviewVersions": ["v1"],
            "failurePolicy": "Ignore",
            "sideEffects": "None",
        }
        return {"metadata": {"name": "sandbox-hami-webhook"}, "webhooks": [webhook]}

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer the requests of one connection, until the API server closes it."""
        with closing(writer), suppress(EOFError, OSError):
            while length := re.search(rb"(?im)^content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
                review = json.loads(await reader.readexactly(int(length[1])))
                request = review.pop("request")
                response = {"uid": request["uid"]} | self._verdict(request["object"])
                body = json.dumps(review | {"response": response})
                headers = f"Content-Type: application/json\r\nContent-Length: {len(body)}"
                writer.write(f"HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}".encode())
                await writer.drain()
                self._is_called = True

    def _verdict(self, pod: Json) -> Json:
        try:
            patch = [{"op": "replace", "path": "/spec", "value": admitted_spec(pod, self._words)}]
        except PodDenied as denial:
            return {"allowed": False, "status": {"code": 403, "message": str(denial)}}
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        return {"allowed": True, "patchType": "JSONPatch", "patch": encoded}
