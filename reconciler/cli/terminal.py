"""Results to standard output, everything else to standard error, and the exit code."""

import asyncio
import signal
import sys
from collections.abc import Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import typer
from rich.console import Console
from rich.text import Text

from reconciler.cli.options import Format
from reconciler.core.errors import Failure, finding_of
from reconciler.core.findings import Finding, errors_in
from reconciler.core.objects import Json
from reconciler.report import json_output
from reconciler.report.text import finding_text
from reconciler.targets.outcome import Outcome

T = TypeVar("T")

DIFFERENT, FAILED = 1, 2

out = Console(soft_wrap=True, highlight=False, markup=False, emoji=False)
err = Console(soft_wrap=True, highlight=False, markup=False, emoji=False, stderr=True)


class Interrupted(Failure):
    def __init__(self) -> None:
        super().__init__("interrupted", "interrupted")


def show(lines: Iterable[Text]) -> None:
    if rows := list(lines):
        out.print(Text("\n").join(rows))


def show_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        err.print(finding_text(finding))


def write(text: str) -> None:
    """Output for another program: as it is, and in UTF-8 whatever the locale."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


@contextmanager
def collecting(outcome: Outcome) -> Iterator[None]:
    """Turns whatever goes wrong into a finding."""
    try:
        yield
    except KeyboardInterrupt:
        outcome.findings.append(Interrupted().finding)
    except (typer.Exit, BrokenPipeError):
        raise
    except Exception as failure:
        outcome.findings.append(finding_of(failure))


@contextmanager
def reporting_failure(output: Format = Format.TEXT) -> Iterator[None]:
    outcome = Outcome()
    with collecting(outcome):
        yield
    if outcome.failed:
        finish(outcome, output, [])


def finish(outcome: Outcome, output: Format, text: Iterable[Text], *, different: bool = False) -> None:
    answer(output, json_output.outcome_json(outcome), text, outcome.findings, different=different)


def answer(
    output: Format,
    value: Json,
    text: Iterable[Text],
    findings: Sequence[Finding] = (),
    *,
    different: bool = False,
) -> None:
    if output is Format.JSON:
        write(json_output.dumps(value) + "\n")
    else:
        show(text)
    show_findings(findings)
    raise typer.Exit(FAILED if errors_in(findings) else DIFFERENT if different else 0)


def run(work: Coroutine[Any, Any, T]) -> T:
    """Runs to the end. Ctrl-C and SIGTERM cancel it, so that it lets go of its Leases."""

    async def until_signalled() -> T:
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await work

    handler = signal.getsignal(signal.SIGTERM)
    try:
        return asyncio.run(until_signalled())
    except asyncio.CancelledError:
        raise Interrupted from None
    finally:
        signal.signal(signal.SIGTERM, handler)
