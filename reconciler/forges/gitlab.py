"""Support for GitLab, and for jobs that run in GitLab CI. GitLab calls a pull request a merge request."""

import base64
import binascii
from urllib.parse import quote

from reconciler.core.objects import Json, dig
from reconciler.forges.errors import ForgeApiError
from reconciler.forges.forge import (
    CiPullRequest,
    CommitStatus,
    Environment,
    Forge,
    PullRequestCommits,
    RepositoryApi,
    WebhookDelivery,
    WebUrl,
)
from reconciler.forges.signatures import constant_time_equal, hmac_sha256, is_recent, to_bytes

_STATES = {"pending": "running", "success": "success", "failure": "failed"}
_SIGNING_TOKEN_PREFIX = "whsec_"


class GitLab(Forge):
    """The GitLab forge."""

    name = "gitlab"
    hosts = ("gitlab.com",)
    ci_variables = ("GITLAB_CI",)
    comment_edit_method = "PUT"

    def api_root(self, url: WebUrl, env: Environment) -> str:
        return env["CI_API_V4_URL"] if _has_api_variables(env) else f"{url.origin}/api/v4"

    def project_path(self, url: WebUrl, env: Environment) -> str:
        project = env["CI_MERGE_REQUEST_PROJECT_ID"] if _has_api_variables(env) else "/".join(url.path)
        return f"/projects/{quote(project, safe='')}"

    def ci_repository_url(self, env: Environment) -> str | None:
        return env.get("CI_MERGE_REQUEST_PROJECT_URL")

    def ci_pull_request(self, env: Environment) -> CiPullRequest | None:
        number = env.get("CI_MERGE_REQUEST_IID", "")
        if not number.isdecimal():
            return None
        target = env.get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA") or env.get("CI_MERGE_REQUEST_DIFF_BASE_SHA")
        return CiPullRequest(int(number), env.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA"), target)

    async def pull_request_commits(self, api: RepositoryApi, number: int) -> PullRequestCommits:
        request = await api.request("GET", f"{api.project}/merge_requests/{number}")
        return PullRequestCommits(str(dig(request, "sha")), dig(request, "diff_refs", "base_sha"))

    def comments_path(self, project: str, number: int) -> str:
        return f"{project}/merge_requests/{number}/notes"

    def comment_path(self, project: str, number: int, comment_id: int) -> str:
        return f"{self.comments_path(project, number)}/{comment_id}"

    def comment_author(self, comment: Json) -> Json:
        return comment.get("author") or {}

    async def set_status(self, api: RepositoryApi, status: CommitStatus) -> None:
        body = {"name": status.context, "state": _STATES[status.state], "description": status.description}
        try:
            await api.request("POST", f"{api.project}/statuses/{status.commit}", body)
        except ForgeApiError as error:
            # GitLab rejects a status that the commit already has. Only the response's text shows that.
            if b"Cannot transition status" not in error.response_body:
                raise

    def matches_secret(self, delivery: WebhookDelivery, secret: str) -> bool:
        if secret.startswith(_SIGNING_TOKEN_PREFIX):
            return _has_valid_signature(delivery, secret.removeprefix(_SIGNING_TOKEN_PREFIX))
        return constant_time_equal(delivery.header("x-gitlab-token"), secret)


def _has_api_variables(env: Environment) -> bool:
    return bool(env.get("CI_API_V4_URL") and env.get("CI_MERGE_REQUEST_PROJECT_ID"))


def _has_valid_signature(delivery: WebhookDelivery, base64_key: str) -> bool:
    """Verify a webhook that GitLab signed with a signing token, in the Standard Webhooks format."""
    try:
        key = base64.b64decode(to_bytes(base64_key), validate=True)
    except binascii.Error:
        return False
    timestamp = delivery.header("webhook-timestamp")
    if not key or not is_recent(timestamp, delivery.received_at):
        return False
    message = to_bytes(f"{delivery.header('webhook-id')}.{timestamp}.") + delivery.body
    expected = f"v1,{base64.b64encode(hmac_sha256(key, message)).decode()}"
    return any(constant_time_equal(given, expected) for given in delivery.header("webhook-signature").split())
