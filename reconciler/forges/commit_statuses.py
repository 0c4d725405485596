"""The mark that a forge shows beside a commit."""

from typing import Literal, NamedTuple

from reconciler.forges.address import Forge
from reconciler.forges.client import Api, Refused

_LONGEST = 140  # GitHub's


class Status(NamedTuple):
    commit: str
    context: str
    state: Literal["pending", "success", "failure"]
    description: str


async def set_status(api: Api, status: Status) -> None:
    text = " ".join(status.description.split())
    # GitHub refuses characters outside the basic plane here.
    text = "".join(each if each <= "\uffff" else "?" for each in text)
    text = text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
    path = f"{api.project}/statuses/{status.commit}"
    if api.forge is Forge.GITEE:
        end = (
            {"status": "in_progress"}
            if status.state == "pending"
            else {"status": "completed", "conclusion": status.state}
        )
        run = {
            "name": status.context,
            "head_sha": status.commit,
            "output": {"title": text, "summary": status.state},
        }
        await api.request("POST", f"{api.project}/check-runs", run | end)
    elif api.forge is Forge.GITLAB:
        state = {"pending": "running", "failure": "failed"}.get(status.state, status.state)
        try:
            await api.request("POST", path, {"name": status.context, "state": state, "description": text})
        except Refused as refusal:
            if not refusal.repeated:
                raise
    else:
        await api.request(
            "POST", path, {"context": status.context, "state": status.state, "description": text}
        )
