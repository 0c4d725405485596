"""The errors of requests to the API server. The error messages never contain a Secret's values."""

import re

from reconciler.core.errors import Failure
from reconciler.core.objects import Json, dig

_DENIAL = re.compile(
    r'User "[^"]*" cannot \w+ resource "[\w/]*" in API group "[^"]*"( in the namespace "[^"]*")?'
)
_MISSING_NAMESPACE = re.compile(r'namespaces "[-a-z0-9]+" not found')
_UNDECLARED_FIELD = re.compile(r"\.([\w.-]+): field not declared in schema")
# The server returns 500 for these errors, although they are mistakes in the manifest.
_MANIFEST_ERRORS = ("failed to create typed patch object", "failed to convert new object")
_ADMISSION = re.compile(
    'admission webhook "|failed calling webhook "|conversion webhook for|ValidatingAdmissionPolicy \''
)
# One more of each resource was requested, and exactly the limit is used.
_LACKS_ONE_OF_QUOTA = re.compile(r"requested: (?:[^\s=]+=1,)+ used: (\S+), limited: \1$")
_HIDDEN_NOTICE = "the server's message is hidden, because it could contain the Secret's values"


class Unreachable(Failure):
    """The error that is raised when no Kubernetes API server responds to a request."""

    def __init__(self, server: str, reason: str) -> None:
        advice = "check that the cluster is running, and that --kubeconfig and --context are correct"
        super().__init__("unreachable", f"cannot reach the cluster at {server}: {reason}; {advice}")


class ApiError(Failure):
    """An error response from the API server.

    If the request was about a Secret, the message has only the HTTP status, the reason and the field names.
    """

    def __init__(self, status: int, response: Json, *, secret: bool) -> None:
        text = str(response.get("message") or f"the server returned HTTP {status}")
        causes = dig(response, "details", "causes") or []
        self.status = status
        self.retry_after: int | None = None  # seconds to wait, if the server asks for a retry
        self.reason = str(response.get("reason") or "")
        self.causes = {str(cause.get("reason")) for cause in causes}
        self.fields = [str(cause["field"]) for cause in causes if cause.get("field")]
        self.by_admission = _ADMISSION.search(text) is not None
        self.malformed = text.startswith(_MANIFEST_ERRORS) and not self.by_admission
        self.has_repeated_items = self.malformed and "duplicate entries for key" in text
        self.already_allocated = "already allocated" in text
        self.over_quota = status == 403 and "exceeded quota" in text
        self.lacks_one_of_quota = self.over_quota and _LACKS_ONE_OF_QUOTA.search(text) is not None
        self.other_uid = "UID in" in text  # a UID precondition failed
        denial = _DENIAL.search(text) if status == 403 else None
        if status == 401:
            rule = "denied"
            message = "the cluster does not accept the credentials; log in again, or renew the token"
        elif denial:
            rule = "denied"
            message = f"the cluster denied a request: {denial[0]}; grant the missing permission with RBAC"
        else:
            rule = "rejected" if status < 500 or self.malformed else "server"
            message = self._without_values(text) if secret else text
        super().__init__(rule, message)

    @property
    def is_invalid_content(self) -> bool:
        """Whether the server rejects the object that was sent, whatever else is in the cluster."""
        is_invalid = self.malformed or self.status in (400, 413, 422)
        return is_invalid and not (self.by_admission or self.already_allocated)

    @property
    def is_decision(self) -> bool:
        """Whether the server examined the object and refused it, unlike in an outage or a denial."""
        return self.status in (400, 403, 422) and self.finding.rule != "denied" and not self.over_quota

    def _without_values(self, text: str) -> str:
        """Return a safe message for an API error about a Secret.

        `text` is the server's message. Only the parts of `text` that cannot contain a Secret's values are
        used.
        """
        if missing := _MISSING_NAMESPACE.fullmatch(text):
            return missing[0]
        self.fields += _UNDECLARED_FIELD.findall(text)
        at_fields = f" at {', '.join(self.fields)}" if self.fields else ""
        return f"{self.status} {self.reason or 'error'}{at_fields} ({_HIDDEN_NOTICE})"
