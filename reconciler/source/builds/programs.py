"""Runs kustomize or helm, and tells its complaint without anything that may be a Secret's value."""

import base64
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from reconciler.source import urls
from reconciler.source.builds.inputs import Inputs
from reconciler.spec.findings import Failure, Location
from reconciler.spec.masking import MASK

TIMEOUT = 300
MAX_OUTPUT = 128 * 2**20
_WORD = re.compile(r"""[^\s"'`:=,;()\[\]{}<>\\]+""")
_LONGEST_COMPLAINT = 700


@dataclass
class Workshop:
    """A temporary copy of a build's inputs."""

    folder: Path
    inputs: Inputs
    source: Location
    values: str = field(default="", repr=False)  # those that are in no file

    @property
    def copy(self) -> Path:
        return self.folder / "repository"

    def run(self, program: str, *arguments: str | Path, env: Mapping[str, str] | None = None) -> bytes:
        if shutil.which(program) is None:
            raise Failure("build", f"this needs {program}; install it, and put it on PATH", self.source)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RECONCILER_")}
        with (
            tempfile.TemporaryFile() as output,
            subprocess.Popen(
                [program, *arguments],
                cwd=self.copy,
                env={
                    **inherited,
                    "KUBECONFIG": str(self.folder / "no-cluster"),
                    "GIT_TERMINAL_PROMPT": "0",
                    **(env or {}),
                },
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                start_new_session=True,
            ) as process,
        ):
            try:
                complaint = process.communicate(timeout=TIMEOUT)[1].decode(errors="replace")
            except subprocess.TimeoutExpired:
                raise Failure(
                    "build", f"{program} did not end in {TIMEOUT}s; check what it fetches", self.source
                ) from None
            finally:
                with suppress(ProcessLookupError):
                    if process.returncode is None:
                        os.killpg(process.pid, signal.SIGKILL)
            if process.returncode:
                raise Failure("build", f"{program} failed: {self._harmless(complaint)}", self.source)
            if output.seek(0, os.SEEK_END) > MAX_OUTPUT:
                raise Failure(
                    "limit", f"{program} printed over {MAX_OUTPUT // 2**20} MiB; split it", self.source
                )
            output.seek(0)
            return output.read()

    def _harmless(self, complaint: str) -> str:
        """Either program may quote its input, whole or cut short, plain or encoded."""
        rows = [
            row
            for row in complaint.splitlines()
            if row.strip() and not row.startswith(("# Warning", "Use --debug"))
        ]
        text = (
            urls.redact(" ".join(rows))
            .replace(f"{self.copy}/", "")
            .replace(f"{self.folder}/", "")
            .removeprefix("Error: ")
        )
        names = {step for file in self.inputs.files for step in file.split("/")}
        hidden = _value_words([self.values, *self._sensitive_texts()])

        def shown(match: re.Match[str]) -> str:
            word = match[0].rstrip(".")
            if word.rpartition("/")[2] in names or (word.isdecimal() and len(word) < 4):
                return match[0]
            random_looking = any(
                len(part) >= 12 and re.search(r"[0-9]", part) for part in re.split(r"[./]", word)
            )
            cut_short = match[0].endswith("...") and any(each.startswith(word) for each in hidden)
            return MASK if word in hidden or random_looking or cut_short else match[0]

        return _WORD.sub(
            shown, text[:_LONGEST_COMPLAINT].rpartition(" ")[0] if len(text) > _LONGEST_COMPLAINT else text
        )

    def _sensitive_texts(self) -> Iterable[str]:
        for file in self.inputs.files:
            text = self.inputs.root.read(file).decode(errors="replace")
            if "secret" in text.lower() or not re.search(
                r"^\W*(apiVersion|kind|resources)\b", text, re.MULTILINE
            ):
                yield re.sub(r"\{\{.*?\}\}", " ", text)


def _value_words(texts: Sequence[str]) -> set[str]:
    rows = (row for text in texts for row in text.splitlines() if not row.lstrip().startswith("#"))
    values = [
        re.sub(r"""^[\s-]*["']?[\w./-]+["']?(:(\s|$)|=)""", "", row).strip().strip("\"',") for row in rows
    ]
    values = [value for value in values if not value.endswith((".yaml", ".yml", ".json"))]
    words = {word.rstrip(".") for value in values for word in _WORD.findall(value)}
    return words | {base64.b64encode(each.encode()).decode().rstrip("=") for each in (*values, *words)}
