"""One comment on a pull request, kept up to date."""

from typing import NamedTuple
from urllib.parse import quote

from reconciler.core.errors import Failure
from reconciler.core.objects import Json, dig
from reconciler.forges.address import Forge, PullRequest
from reconciler.forges.client import Api, Refused

_RUNNERS = ("github-actions[bot]", "gitea-actions", "forgejo-actions")  # whose tokens cannot ask who they are


class Ends(NamedTuple):
    head: str
    target: str | None


async def ends_of(api: Api, pull: PullRequest) -> Ends:
    """The commits that it is at now."""
    if api.forge is Forge.GITLAB:
        found = await api.request("GET", f"{api.project}/merge_requests/{pull.number}")
        return Ends(str(dig(found, "sha")), dig(found, "diff_refs", "base_sha"))
    found = await api.request("GET", f"{api.project}/pulls/{pull.number}")
    return Ends(str(dig(found, "head", "sha")), dig(found, "base", "sha"))


async def keep_comment(api: Api, pull: PullRequest, label: str, head: str, text: str) -> bool:
    """False if the pull request has moved on from `head`: a later run's comment must stand."""
    marker = f"<!-- npu-reconciler {quote(label, safe='').replace('-', '%2D')} -->"
    body, (listing, one, edit) = f"{marker}\n{text}", _paths(api, pull.number)
    me = await _identity(api)
    earlier = [
        each
        async for each in api.pages(listing)
        if str(each.get("body")).startswith(marker) and _is_by(each, me)
    ]
    if (await ends_of(api, pull)).head != head:
        return False
    if not earlier:
        made = await api.request("POST", listing, {"body": body})
        if not _is_by(made, me):  # so each run would make another
            await api.request("DELETE", f"{one}/{int(made['id'])}")
            raise Failure(
                "forge",
                "the token cannot tell whose it is, and so cannot find its own comment; give it read:user",
            )
    for comment in (
        each for each in earlier if each["body"].strip() != body.strip()
    ):  # two runs may have raced
        await api.request(edit, f"{one}/{int(comment['id'])}", {"body": body})
    return True


def _paths(api: Api, number: int) -> tuple[str, str, str]:
    """Of all its comments, of one, and the method that edits one."""
    if api.forge is Forge.GITLAB:
        return (notes := f"{api.project}/merge_requests/{number}/notes"), notes, "PUT"
    kind = "pulls" if api.forge is Forge.GITEE else "issues"
    return f"{api.project}/{kind}/{number}/comments", f"{api.project}/{kind}/comments", "PATCH"


async def _identity(api: Api) -> int | None:
    try:
        return int((await api.request("GET", "/user"))["id"])
    except Refused as refusal:
        if refusal.status not in (401, 403):
            raise
        return None


def _is_by(comment: Json, me: int | None) -> bool:
    author = comment.get("user") or comment.get("author") or {}
    return (
        bool(author.get("id") == me)
        if me is not None
        else author.get("login") in _RUNNERS or author.get("type") == "Bot"
    )
