"""Expected failures, and how any exception becomes a finding."""

from reconciler.core.findings import Finding, Location, error


class Failure(Exception):
    """An expected way to fail. Its message is safe to show, and says what to do."""

    def __init__(self, rule: str, message: str, source: Location | None = None) -> None:
        self.finding = error(rule, message, source)
        super().__init__(str(self.finding))


def finding_of(failure: BaseException) -> Finding:
    """Any exception as a finding. A crash keeps its text to itself, since that can quote a Secret."""
    while isinstance(failure, BaseExceptionGroup):
        failure = failure.exceptions[0]
    if isinstance(failure, Failure):
        return failure.finding
    if isinstance(failure, OSError) and failure.strerror:
        return error("system", ": ".join(str(part) for part in (failure.filename, failure.strerror) if part))
    place, trace = "", failure.__traceback__
    while trace:
        module = trace.tb_frame.f_globals.get("__name__", "")
        if module.startswith("reconciler."):
            place = f" in {module}, line {trace.tb_lineno}"
        trace = trace.tb_next
    return error("crash", f"unexpected {type(failure).__name__}{place}. This is a bug; please report it")
