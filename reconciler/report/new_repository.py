"""Formats the output of `reconciler init` and `reconciler import`."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.text import Text

from reconciler.core.findings import Finding
from reconciler.core.objects import Json
from reconciler.core.wording import count
from reconciler.report import json_output
from reconciler.report.text import line


@dataclass(frozen=True)
class NewRepository:
    """The result of `init` or `import`: the new repository's folder and files, and what to do next."""

    folder: Path
    files: Sequence[str]
    next_step: str  # ends with a command that takes the folder as its argument
    findings: Sequence[Finding]


def new_repository_text(repository: NewRepository) -> Iterator[Text]:
    yield from (line(("+ ", "green"), file) for file in repository.files)
    yield line((f"Wrote {count(len(repository.files), 'file')} to {repository.folder}.", "bold"))
    yield line(f"{repository.next_step} {shlex.quote(str(repository.folder))}")


def new_repository_json(repository: NewRepository) -> Json:
    return {
        "version": json_output.VERSION,
        "files": list(repository.files),
        "findings": [json_output.finding_json(finding) for finding in repository.findings],
    }
