"""Creates the reconciler's comment on a pull request, and updates the same comment in later runs."""

from urllib.parse import quote

from reconciler.core.errors import Failure
from reconciler.core.objects import Json
from reconciler.forges.client import ForgeClient
from reconciler.forges.errors import ForgeApiError
from reconciler.forges.forge import Forge


async def create_or_update_comment(
    client: ForgeClient, number: int, label: str, head: str, text: str
) -> bool:
    """Create or update the reconciler's comment on pull request `number`, with the content `text`.

    `label` identifies the comment: the reconciler keeps one comment for each label. If the commit `head` is
    no longer the pull request's latest commit, write nothing and return False. So an old CI job cannot
    overwrite a newer job's comment.
    """
    forge = client.forge
    marker = f"<!-- npu-reconciler {quote(label, safe='').replace('-', '%2D')} -->"
    body = f"{marker}\n{text}"
    comments_path = forge.comments_path(client.project, number)
    user_id = await _own_user_id(client)
    existing = [
        comment
        async for comment in client.list_items(comments_path)
        if str(comment.get("body")).startswith(marker) and _is_own_comment(forge, comment, user_id)
    ]
    if (await forge.pull_request_commits(client, number)).head != head:
        return False
    if not existing:
        created = await client.request("POST", comments_path, {"body": body})
        if not _is_own_comment(forge, created, user_id):
            # The next run would not recognize this comment, so every run would add another one.
            await client.request("DELETE", forge.comment_path(client.project, number, int(created["id"])))
            raise Failure(
                "forge",
                "the forge token is not allowed to read its own user account, which later runs need "
                "to find and update the comment; give the token the read:user scope",
            )
    for comment in existing:  # there can be several, if two runs created one at the same time
        if comment["body"].strip() != body.strip():
            path = forge.comment_path(client.project, number, int(comment["id"]))
            await client.request(forge.comment_edit_method, path, {"body": body})
    return True


async def _own_user_id(client: ForgeClient) -> int | None:
    """Return the ID of the user who owns the token, or None if the forge refuses to give the ID."""
    try:
        return int((await client.request("GET", "/user"))["id"])
    except ForgeApiError as error:
        if error.status not in (401, 403):
            raise
        return None


def _is_own_comment(forge: Forge, comment: Json, user_id: int | None) -> bool:
    author = forge.comment_author(comment)
    if user_id is None:
        return forge.is_ci_user(author)
    return bool(author.get("id") == user_id)
