"""Which forge, repository and pull request are meant: by the options, else by a CI system's variables."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from urllib.parse import quote, urlsplit

from reconciler.core.errors import Failure
from reconciler.desired.source import git_credentials, git_urls

TOKEN = "RECONCILER_FORGE_TOKEN"


class Forge(StrEnum):
    GITHUB = "github"
    GITLAB = "gitlab"
    GITEA = "gitea"
    GITEE = "gitee"


_HOSTS = {
    "github.com": Forge.GITHUB,
    "gitlab.com": Forge.GITLAB,
    "gitee.com": Forge.GITEE,
    "gitea.com": Forge.GITEA,
    "codeberg.org": Forge.GITEA,
}
# Gitea's runner sets GitHub's variables too, so it comes first.
_RUNNERS = {
    "GITEA_ACTIONS": Forge.GITEA,
    "FORGEJO_ACTIONS": Forge.GITEA,
    "GITHUB_ACTIONS": Forge.GITHUB,
    "GITLAB_CI": Forge.GITLAB,
    "giteePullRequestIid": Forge.GITEE,
    "GITEE_PULL_REQUEST_NUMBER": Forge.GITEE,
}
_NUMBERS = (
    "CI_MERGE_REQUEST_IID",
    "giteePullRequestIid",
    "GITEE_PULL_REQUEST_NUMBER",
    "CI_COMMIT_PULL_REQUEST",
    "DRONE_PULL_REQUEST",
    "CHANGE_ID",
)


@dataclass(frozen=True)
class Address:
    forge: Forge
    api: str
    project: str  # its path below `api`
    variables: tuple[str, ...] = field(default=(TOKEN,))

    @property
    def token(self) -> str:
        """Read anew each time, since one in a file may be rotated."""
        return next(filter(None, map(git_credentials.secret, self.variables)), "").strip()


@dataclass(frozen=True)
class PullRequest:
    address: Address
    number: int
    head: str | None  # where the runner says: what it checks out may be a merge commit
    target: str | None


def address_of(forge: Forge | None, url: str | None, remote: str | None, env: Mapping[str, str]) -> Address:
    """`remote` is the repository's git URL."""
    runner = next((each for name, each in _RUNNERS.items() if env.get(name)), None)
    given = url or _url_in(env) or remote
    if not given or git_urls.local_path(given) is not None:
        raise Failure("forge", "cannot tell where the repository is hosted; give its address as --forge-url")
    web = urlsplit(
        git_urls.redact(given) if re.match("https?://", given) else f"https://{git_urls.canonical(given)}"
    )
    if (forge := forge or _HOSTS.get(web.hostname or "") or runner) is None:
        raise Failure("forge", f"cannot tell which forge {web.hostname} is; give --forge {'|'.join(Forge)}")
    root, steps = f"{web.scheme}://{web.netloc}", web.path.strip("/").removesuffix(".git").split("/")
    if len(steps) < 2:
        raise Failure(
            "forge", f"{root}{web.path} names no repository; give --forge-url as https://HOST/OWNER/NAME"
        )
    variables = (
        TOKEN,
        f"{forge.upper()}_TOKEN",
        *(["GITHUB_TOKEN"] if forge is runner is Forge.GITEA else []),
    )
    if forge is Forge.GITLAB:
        if not url and env.get("CI_API_V4_URL") and (project := env.get("CI_MERGE_REQUEST_PROJECT_ID")):
            return Address(forge, env["CI_API_V4_URL"], f"/projects/{quote(project, safe='')}", variables)
        return Address(forge, f"{root}/api/v4", f"/projects/{quote('/'.join(steps), safe='')}", variables)
    root = "/".join([root, *steps[:-2]])
    api = {Forge.GITHUB: f"{root}/api/v3", Forge.GITEA: f"{root}/api/v1", Forge.GITEE: f"{root}/api/v5"}[
        forge
    ]
    if forge is Forge.GITHUB:
        api = (not url and env.get("GITHUB_API_URL")) or (
            "https://api.github.com" if web.hostname == "github.com" else api
        )
    return Address(forge, api, f"/repos/{steps[-2]}/{steps[-1]}", variables)


def pull_request_of(address: Address, number: int | None, env: Mapping[str, str]) -> PullRequest:
    if not address.token:
        raise Failure("forge", f"--comment needs a token; set {TOKEN}, or {address.variables[1]}")
    if number is not None:
        return PullRequest(address, number, None, None)
    with suppress(OSError, ValueError, LookupError, TypeError):
        event = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]
        return PullRequest(
            address, int(event["number"]), _commit(event["head"]["sha"]), _commit(event["base"]["sha"])
        )
    in_ref = re.fullmatch(r"refs/pull/([0-9]+)/\w+", env.get("GITHUB_REF", ""))
    given = next(
        (each for name in _NUMBERS if (each := env.get(name, "")).isdecimal()), in_ref[1] if in_ref else None
    )
    if given is None:
        raise Failure("forge", "no CI variable names a pull request; give its number as --pr")
    head = env.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or env.get("giteePullRequestLastCommit")
    target = env.get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA") or env.get("CI_MERGE_REQUEST_DIFF_BASE_SHA")
    return PullRequest(address, int(given), _commit(head), _commit(target))


def _url_in(env: Mapping[str, str]) -> str | None:
    if env.get("GITHUB_SERVER_URL") and env.get("GITHUB_REPOSITORY"):
        return f"{env['GITHUB_SERVER_URL'].rstrip('/')}/{env['GITHUB_REPOSITORY']}"
    return env.get("CI_MERGE_REQUEST_PROJECT_URL") or env.get("giteeTargetRepoHttpUrl")


def _commit(text: object) -> str | None:
    return text if isinstance(text, str) and re.fullmatch("[0-9a-f]{40,64}", text) else None
