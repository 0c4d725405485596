"""The libraries that reach a cluster, less the fifth of a plan's time that their imports spend in vain."""

import importlib.util
import os
import sys

# Every connector of ours brings a TLS context of its own, so aiohttp need not load the system's certificates.
_given = os.environ.get("SSL_CERT_FILE")
os.environ["SSL_CERT_FILE"] = os.devnull
try:
    import aiohttp
finally:
    del os.environ["SSL_CERT_FILE"]
    os.environ.update({} if _given is None else {"SSL_CERT_FILE": _given})

# The package's own __init__ only imports its blocking side, with requests and oauthlib. We use none of that.
if "kubernetes" not in sys.modules and (_package := importlib.util.find_spec("kubernetes")):
    sys.modules["kubernetes"] = importlib.util.module_from_spec(_package)

from kubernetes.aio.client import Configuration  # noqa: E402
from kubernetes.aio.config import incluster_config, kube_config  # noqa: E402

__all__ = ["Configuration", "aiohttp", "incluster_config", "kube_config"]
