"""Support for the forges Gitea and Forgejo, and for their CI systems Gitea Actions and Forgejo Actions."""

from reconciler.core.objects import Json
from reconciler.forges.forge import Environment, WebhookDelivery, WebUrl
from reconciler.forges.github import GitHub
from reconciler.forges.signatures import constant_time_equal, hmac_sha256, to_bytes


class Gitea(GitHub):
    """The Gitea forge. Gitea copies GitHub's API, and Gitea's CI sets the variables of GitHub Actions."""

    name = "gitea"
    hosts = ("gitea.com", "codeberg.org")
    ci_variables = ("GITEA_ACTIONS", "FORGEJO_ACTIONS")

    def api_root(self, url: WebUrl, env: Environment) -> str:
        return f"{url.site}/api/v1"

    def token_variables(self, env: Environment) -> tuple[str, ...]:
        # Outside Gitea's own CI, GITHUB_TOKEN is a real GitHub token, which must not be sent to Gitea.
        return ("GITEA_TOKEN", "GITHUB_TOKEN") if self.is_running_in_ci(env) else ("GITEA_TOKEN",)

    def is_ci_user(self, user: Json) -> bool:
        return user.get("login") in ("gitea-actions", "forgejo-actions") or super().is_ci_user(user)

    def matches_secret(self, delivery: WebhookDelivery, secret: str) -> bool:
        signature = hmac_sha256(to_bytes(secret), delivery.body).hex()
        return constant_time_equal(delivery.header("x-gitea-signature"), signature)
