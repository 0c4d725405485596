"""Prints results to standard output and findings to standard error, and sets the exit code."""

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

# The exit codes other than 0.
DIFFERENT = 1  # there are changes, or some work was left unfinished
FAILED = 2

out = Console(soft_wrap=True, highlight=False, markup=False, emoji=False)
err = Console(soft_wrap=True, highlight=False, markup=False, emoji=False, stderr=True)


class Interrupted(Failure):
    """The command was stopped by Ctrl-C or SIGTERM."""

    def __init__(self) -> None:
        super().__init__("interrupted", "interrupted")


def show(lines: Iterable[Text]) -> None:
    """Print lines to standard output."""
    if rows := list(lines):
        out.print(Text("\n").join(rows))


def show_findings(findings: Iterable[Finding]) -> None:
    """Print errors and warnings to standard error."""
    for finding in findings:
        err.print(finding_text(finding))


def write(text: str) -> None:
    """Write text to standard output for another program to read.

    The text is not styled or wrapped, and is encoded as UTF-8 whatever the locale is.
    """
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


@contextmanager
def collecting(outcome: Outcome) -> Iterator[None]:
    """Catch an exception or a Ctrl-C in the `with` block, and add the failure to `outcome` as a finding."""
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
    """If the `with` block raises an error, print the error and exit with code 2.

    `output` selects text or JSON.
    """
    outcome = Outcome()
    with collecting(outcome):
        yield
    if outcome.failed:
        finish(outcome, output, [])


def finish(outcome: Outcome, output: Format, text: Iterable[Text], *, different: bool = False) -> None:
    """Print the result of a command, and exit.

    If `output` is JSON, print `outcome` as JSON. Otherwise print `text`. The exit code is 2 if `outcome` has
    an error, 1 if `different` is true, and 0 otherwise.
    """
    answer(output, json_output.outcome_json(outcome), text, outcome.findings, different=different)


def answer(
    output: Format,
    value: Json,
    text: Iterable[Text],
    findings: Sequence[Finding] = (),
    *,
    different: bool = False,
) -> None:
    """Print a command's result and findings, and exit.

    If `output` is JSON, print `value`. Otherwise print `text`. The exit code is 2 if a finding is an error, 1
    if `different` is true, and 0 otherwise.
    """
    if output is Format.JSON:
        write(json_output.dumps(value) + "\n")
    else:
        show(text)
    show_findings(findings)
    if errors_in(findings):
        raise typer.Exit(FAILED)
    raise typer.Exit(DIFFERENT if different else 0)


def run(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine, and return the coroutine's result.

    Ctrl-C and SIGTERM cancel the coroutine, so that the coroutine can release Leases before the process
    exits.
    """

    async def run_with_signal_handlers() -> T:
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await work

    previous_handler = signal.getsignal(signal.SIGTERM)
    try:
        return asyncio.run(run_with_signal_handlers())
    except asyncio.CancelledError:
        raise Interrupted from None
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
