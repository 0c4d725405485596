"""Support for GitHub and GitHub Enterprise Server, and for CI jobs that run in GitHub Actions."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from reconciler.core.objects import Json
from reconciler.forges.forge import CiPullRequest, Environment, Forge, WebhookDelivery, WebUrl
from reconciler.forges.signatures import constant_time_equal, hmac_sha256, to_bytes


class GitHub(Forge):
    """The GitHub forge. Comments and commit statuses use the default methods of `Forge`."""

    name = "github"
    hosts: ClassVar[tuple[str, ...]] = ("github.com",)
    ci_variables: ClassVar[tuple[str, ...]] = ("GITHUB_ACTIONS",)

    def api_root(self, url: WebUrl, env: Environment) -> str:
        if env.get("GITHUB_API_URL"):
            return env["GITHUB_API_URL"]
        return "https://api.github.com" if url.hostname == "github.com" else f"{url.site}/api/v3"

    def ci_repository_url(self, env: Environment) -> str | None:
        if env.get("GITHUB_SERVER_URL") and env.get("GITHUB_REPOSITORY"):
            return f"{env['GITHUB_SERVER_URL'].rstrip('/')}/{env['GITHUB_REPOSITORY']}"
        return None

    def ci_pull_request(self, env: Environment) -> CiPullRequest | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            pull = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]
            return CiPullRequest(int(pull["number"]), pull["head"]["sha"], pull["base"]["sha"])
        pull_ref = re.fullmatch(r"refs/pull/([0-9]+)/\w+", env.get("GITHUB_REF", ""))
        return CiPullRequest(int(pull_ref[1])) if pull_ref else None

    def is_ci_user(self, user: Json) -> bool:
        return user.get("login") == "github-actions[bot]" or super().is_ci_user(user)

    def matches_secret(self, delivery: WebhookDelivery, secret: str) -> bool:
        signature = hmac_sha256(to_bytes(secret), delivery.body).hex()
        return constant_time_equal(delivery.header("x-hub-signature-256"), f"sha256={signature}")
