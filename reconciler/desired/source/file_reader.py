"""Turns the bytes of a YAML or JSON file into documents."""

import json
import re
from pathlib import Path

from reconciler.api.documents import Document
from reconciler.core.errors import Failure
from reconciler.core.findings import Location
from reconciler.desired.source.json_reader import read_json
from reconciler.desired.source.yaml_reader import read_yaml

MAX_FILE_BYTES = 16 * 2**20

# `cat a.yaml b.yaml` leaves a byte order mark at the start of a later line.
_LEADING_MARKS = re.compile("^\ufeff+", re.MULTILINE)


def check_size(file: str, size: int) -> None:
    """Raise a Failure if the file is too large to read."""
    if size > MAX_FILE_BYTES:
        message = f"the file is larger than {MAX_FILE_BYTES // 2**20} MiB; split it into smaller files"
        raise Failure("limit", message, Location(file))


def read_documents(file: str, content: bytes) -> list[Document]:
    """Parse the `content` of a file into documents, as kubectl does.

    Content that starts with `{` and is valid JSON is parsed as JSON. All other content is parsed as YAML.
    """
    text = decode(file, content)
    if not text.lstrip().startswith("{"):
        return read_yaml(file, text)
    try:
        return read_json(file, text)
    except json.JSONDecodeError as invalid:
        try:
            return read_yaml(file, text)
        except Failure as failure:
            if failure.finding.rule != "syntax" or not file.lower().endswith(".json"):
                raise
        message = (
            f"invalid JSON: {invalid.msg} (column {invalid.colno}); check the commas, quotes and brackets"
        )
        raise Failure("syntax", message, Location(file, invalid.lineno)) from None


def read_single_document(path: Path) -> Document:
    """Read a YAML or JSON file that must contain at most one document, and return that document.

    For an empty file, return a document that is an empty mapping.
    """
    with path.open("rb") as stream:
        content = stream.read(MAX_FILE_BYTES + 1)
    check_size(str(path), len(content))
    documents = read_documents(str(path), content) or [Document({}, Location(str(path)))]
    if len(documents) > 1:
        raise Failure(
            "schema",
            "the file has more than one document; keep only one document in the file",
            documents[1].source,
        )
    return documents[0]


def decode(file: str, content: bytes) -> str:
    """Return a file's text, with Unix line endings and without byte order marks."""
    encoding = json.detect_encoding(content)
    # These names are only a guess from zero bytes, which a damaged file has too. kubectl refuses such a file.
    if encoding.endswith(("-le", "-be")):
        message = "the file looks like UTF-16 or UTF-32 without a byte order mark; save the file as UTF-8"
        raise Failure("encoding", message, Location(file, 1))
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as invalid:
        line = invalid.object[: invalid.start].decode(invalid.encoding, errors="replace").count("\n") + 1
        message = f"this line is not valid {invalid.encoding.upper()} text; save the file as UTF-8"
        raise Failure("encoding", message, Location(file, line)) from None
    return _LEADING_MARKS.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))
