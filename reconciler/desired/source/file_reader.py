"""One file's bytes as documents, however the file was saved."""

import codecs
import json
import re
from pathlib import Path

from reconciler.api.documents import Document
from reconciler.core.errors import Failure
from reconciler.core.findings import Location
from reconciler.desired.source.json_reader import read_json
from reconciler.desired.source.yaml_reader import read_yaml

MAX_FILE_BYTES = 16 * 2**20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# `cat a.yaml b.yaml` leaves a mark at the start of a later line.
_LEADING_MARKS = re.compile("^\ufeff+", re.MULTILINE)


def check_size(file: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Failure("limit", f"larger than {MAX_FILE_BYTES // 2**20} MiB; split it", Location(file))


def read_documents(file: str, content: bytes) -> list[Document]:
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


def read_one(path: Path) -> Document:
    """Of a file that the command line names. An empty one is an empty mapping."""
    with path.open("rb") as stream:
        content = stream.read(MAX_FILE_BYTES + 1)
    check_size(str(path), len(content))
    documents = read_documents(str(path), content) or [Document({}, Location(str(path)))]
    if len(documents) > 1:
        raise Failure("schema", "a second document; keep one in this file", documents[1].source)
    return documents[0]


def decode(file: str, content: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as invalid:
        line = content[: invalid.start].decode(encoding, errors="replace").count("\n") + 1
        message = f"this is not {encoding.upper()} text; save the file as UTF-8"
        raise Failure("encoding", message, Location(file, line)) from None
    if "\0" in text[:4]:
        raise Failure("encoding", "this looks like UTF-16; save the file as UTF-8", Location(file, 1))
    return _LEADING_MARKS.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))
