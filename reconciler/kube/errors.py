"""The ways in which a request fails, in words that are safe to show."""

import re

from reconciler.core.errors import Failure
from reconciler.core.objects import Json, dig

_DENIAL = re.compile(
    r'User "[^"]*" cannot \w+ resource "[\w/]*" in API group "[^"]*"( in the namespace "[^"]*")?'
)
_MISSING_NAMESPACE = re.compile(r'namespaces "[-a-z0-9]+" not found')
_UNDECLARED = re.compile(r"\.([\w.-]+): field not declared in schema")
# The server answers these mistakes in a manifest with 500, as if the fault were its own.
_AUTHOR_MISTAKES = ("failed to create typed patch object", "failed to convert new object")
_IMMUTABLE = re.compile(
    "is immutable|cannot change roleRef|may not change once set|updates "
    "to .* are forbidden|job updates may not"
    "|pod updates may not"
)
_WITHHELD = "the server's text may quote the Secret, so it is withheld"


class Unreachable(Failure):
    def __init__(self, server: str, why: str) -> None:
        fix = "check that it is running, and --kubeconfig and --context"
        super().__init__("unreachable", f"cannot reach the cluster at {server}: {why}; {fix}")


class ApiError(Failure):
    """The server's refusal. For a Secret it keeps only the status, the reason and field paths."""

    def __init__(self, status: int, answer: Json, *, secret: bool) -> None:
        text = str(answer.get("message") or f"the server answered {status}")
        causes = dig(answer, "details", "causes") or []
        self.status = status
        self.retry_after: int | None = None  # seconds, where the server asks to be tried again
        self.reason = str(answer.get("reason") or "")
        self.causes = {str(cause.get("reason")) for cause in causes}
        self.fields = [str(cause["field"]) for cause in causes if cause.get("field")]
        self.malformed = text.startswith(_AUTHOR_MISTAKES)
        # Never by the status alone: a typing mistake is a 422 too.
        self.immutable = status in (400, 403, 422) and _IMMUTABLE.search(text) is not None
        self.other_uid = "UID in" in text  # of a failed precondition
        denial = _DENIAL.search(text) if status == 403 else None
        if status == 401:
            rule, message = "denied", "the cluster does not accept these credentials; log in again"
        elif denial:
            rule, message = "denied", f"the cluster denied a request: {denial[0]}; grant that with RBAC"
        else:
            rule = "rejected" if status < 500 or self.malformed else "server"
            message = self._without_values(text) if secret else text
        super().__init__(rule, message)

    def _without_values(self, text: str) -> str:
        if missing := _MISSING_NAMESPACE.fullmatch(text):
            return missing[0]
        self.fields += _UNDECLARED.findall(text)
        where = f" at {', '.join(self.fields)}" if self.fields else ""
        return f"{self.status} {self.reason or 'error'}{where} ({_WITHHELD})"
