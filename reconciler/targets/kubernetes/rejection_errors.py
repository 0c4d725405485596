"""Turns the API server's rejection of a manifest into an error finding that says what to do."""

from reconciler.api.documents import Manifest
from reconciler.core.findings import Finding, error
from reconciler.kube.errors import ApiError
from reconciler.targets.kubernetes.diff import rejections


def rejection_error(manifest: Manifest, api_error: ApiError, advice: str = "") -> Finding:
    """Return an error finding for a manifest that the API server rejected.

    The finding points to the file and line of the rejected field.
    """
    text = api_error.finding.message
    if api_error.has_repeated_items:
        advice = "; server-side apply cannot tell these list items apart, so remove one of them"
    denied = api_error.finding.rule == "denied"
    message = f"{manifest.key}: {text}" if denied else f"the server refused {manifest.key}: {text}"
    return error(
        api_error.finding.rule, message + advice, rejections.locate(manifest, api_error.fields, text)
    )


def remedy_for(api_error: ApiError) -> str:
    """Return advice to append to the message of a refusal that depends on the cluster's state."""
    if api_error.finding.rule == "denied":
        return ""  # the message already has advice
    if api_error.already_allocated:
        return "; choose another value, or remove the value from the Service that has it"
    if api_error.over_quota:
        return "; raise the ResourceQuota, or delete something that uses the quota"
    if api_error.by_admission and api_error.status >= 500:
        return "; fix the webhook's server, or delete the webhook's configuration"
    if api_error.status == 404:
        return "; declare or create the missing object"
    if api_error.status >= 500:
        return "; check the API server, and sync again"
    return "; change the manifest, or change what refuses it in the cluster"
