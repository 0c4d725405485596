"""The base class of expected failures, and the conversion of any exception to a finding."""

from collections.abc import Callable
from traceback import walk_tb
from typing import NamedTuple

from reconciler.core.findings import Finding, Location, error


class Failure(Exception):
    """An expected error, as opposed to a bug.

    The message contains no secret values, and tells the user what to do.
    """

    def __init__(self, rule: str, message: str, source: Location | None = None) -> None:
        self.finding = error(rule, message, source)
        super().__init__(str(self.finding))


class StackFrame(NamedTuple):
    """One call in a stack trace, without the values of the local variables."""

    file: str
    line: int
    function: str


class ExceptionTrace(NamedTuple):
    """The type and the stack frames of an exception, without the exception's message."""

    type_name: str
    frames: tuple[StackFrame, ...]


CrashTrace = tuple[ExceptionTrace, ...]  # a chain of exceptions, with the original cause first

_crash_listener: Callable[[CrashTrace], None] | None = None


def set_crash_listener(listener: Callable[[CrashTrace], None] | None) -> None:
    """Register a function that receives the stack trace of each unexpected exception.

    `finding_of` calls the listener. The option --debug registers a listener that prints the traces. A trace
    is not part of a finding, because findings are also sent to forges and in notifications.
    """
    global _crash_listener
    _crash_listener = listener


def finding_of(exception: BaseException) -> Finding:
    """Convert any exception to a finding that can be shown to the user.

    The message of an unexpected exception is left out, because it could contain a Secret's values.
    """
    while isinstance(exception, BaseExceptionGroup):
        exception = exception.exceptions[0]
    if isinstance(exception, Failure):
        return exception.finding
    if isinstance(exception, OSError) and exception.strerror:
        prefix = f"{exception.filename}: " if exception.filename else ""
        return error("system", f"{prefix}{exception.strerror}")
    if _crash_listener:
        _crash_listener(_crash_trace(exception))
    location = ""
    for frame, line in walk_tb(exception.__traceback__):
        module = frame.f_globals.get("__name__", "")
        if module.startswith("reconciler."):
            location = f" in {module}, line {line}"
    advice = "This is a bug; please report it with the stack frames that --debug prints"
    return error("crash", f"unexpected {type(exception).__name__}{location}. {advice}")


def _crash_trace(crash: BaseException) -> CrashTrace:
    chain: list[BaseException] = []
    exception: BaseException | None = crash
    while exception is not None and exception not in chain:
        chain.append(exception)
        exception = exception.__cause__ if exception.__suppress_context__ else exception.__context__
    return tuple(_exception_trace(exception) for exception in reversed(chain))


def _exception_trace(exception: BaseException) -> ExceptionTrace:
    frames = (
        StackFrame(frame.f_code.co_filename, line, frame.f_code.co_qualname)
        for frame, line in walk_tb(exception.__traceback__)
    )
    return ExceptionTrace(type(exception).__name__, tuple(frames))
