"""The log, on standard error: lines for people, or one JSON object to a line."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from reconciler.cli import terminal
from reconciler.cli.options import Format
from reconciler.report.json_output import timestamp
from reconciler.report.text import printable
from reconciler.targets.outcome import Outcome

log = logging.getLogger(__name__)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {level}{printable(record.getMessage())}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        head = {"time": timestamp(record.created), "level": record.levelname.lower()}
        return json.dumps(head | {"message": record.getMessage()} | getattr(record, "details", {}))


def start(form: Format = Format.TEXT) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if form is Format.JSON else _Text())
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=form is Format.JSON)
    logging.getLogger("reconciler").setLevel(logging.INFO)


@contextmanager
def written_as(form: Format) -> Iterator[None]:
    """In JSON, the failure that ends the block is a line of the log too."""
    if form is Format.TEXT:
        with terminal.reporting_failure():
            yield
        return
    start(form)
    with terminal.collecting(outcome := Outcome()):
        yield
    for finding in outcome.findings:
        log.error("%s", finding, extra={"details": {"rule": finding.rule}})
        raise typer.Exit(terminal.FAILED)
