"""A client that polls a Service from inside the cluster's network, and prints a JSON line for each poll.

There is no kube-proxy, so it reads the Service's ready endpoints itself. Arguments: a kubeconfig, and the
Service's name.
"""

import json
import sys
import time
from pathlib import Path

import urllib3

from tests.support.api import Api

_INTERVAL = 0.2


def _poll(api, service):
    """Return the names of the pods that answered, or why the poll failed."""
    path = f"{api.path('endpointslices', 'default')}?labelSelector=kubernetes.io/service-name={service}"
    urls = [
        f"http://{endpoint['addresses'][0]}:{group['ports'][0]['port']}/"
        for group in api.request("GET", path)["items"]
        for endpoint in group["endpoints"] or []
        if endpoint["conditions"]["ready"]
    ]
    if not urls:
        return {"error": "no endpoint is ready"}
    try:  # every one of them has to answer, because kube-proxy could choose any
        answers = [urllib3.request("GET", url, timeout=10, retries=False) for url in urls]
    except urllib3.exceptions.HTTPError as error:
        return {"error": str(error)}
    if refusals := [answer.status for answer in answers if answer.status != 200]:
        return {"error": f"HTTP {refusals}"}
    return {"pods": [answer.data.decode().strip() for answer in answers]}


if __name__ == "__main__":
    api, service = Api(Path(sys.argv[1])), sys.argv[2]
    while True:
        print(json.dumps({"at": time.time(), **_poll(api, service)}), flush=True)
        time.sleep(_INTERVAL)
