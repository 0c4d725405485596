"""Asks the API server whom it takes the client for."""

from reconciler.core.errors import Failure
from reconciler.core.objects import dig
from reconciler.core.resources import Resource
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError

_API_VERSIONS = ("authentication.k8s.io/v1", "authentication.k8s.io/v1beta1")  # since 1.28, and in 1.27


async def authenticated_user(client: Client) -> str | None:
    """Return the user name that the API server has authenticated, or None if the server does not say."""
    for api_version in _API_VERSIONS:
        resource = Resource(api_version, "SelfSubjectReview", "selfsubjectreviews", namespaced=False)
        try:
            review = await client.create(
                resource, {"apiVersion": api_version, "kind": resource.kind, "metadata": {}}
            )
        except Failure as failure:
            if isinstance(failure, ApiError) and failure.status == 404:
                continue
            return None
        name = dig(review, "status", "userInfo", "username")
        return str(name) if name else None
    return None
