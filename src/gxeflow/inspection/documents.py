"""Configs, metadata, JSON records, reports and logs."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml

from gxeflow.errors import InputError
from gxeflow.files.opening import open_stream
from gxeflow.files.text.lines import decode, numbered_lines
from gxeflow.inspection.facts import Fact, brief, examples, outline
from gxeflow.wording import counted

_LINES = (".done", ".log", ".gpus")
MAX_DOCUMENT_BYTES = 1 << 28


def may_be_empty(path: Path) -> bool:
    """Flags, locks and the logs of quiet jobs."""
    return path.suffix in (".done", ".log") or path.name == "lock"


def reader_of(suffix: str, start: bytes) -> Callable[[Path], Iterator[Fact]] | None:
    if suffix == ".json" or start.startswith(b'{"'):
        return _json
    if suffix in (".yaml", ".yml") or re.match(rb"\w+: .*\n\w+: ", start):
        return _yaml
    if suffix in (".html", ".htm"):
        return _page
    return _lines if suffix in _LINES or start.startswith(b"#!") else None


def read_bytes(path: Path) -> bytes:
    with open_stream(path) as stream:
        data = stream.read(MAX_DOCUMENT_BYTES + 1)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise InputError(f"is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes", file=path)
    return data


def _read(path: Path) -> str:
    return decode(read_bytes(path)).removeprefix("\ufeff")


def _json(path: Path) -> Iterator[Fact]:
    yield from _structure(path, "JSON", json.loads)


def _yaml(path: Path) -> Iterator[Fact]:
    yield from _structure(path, "YAML", yaml.safe_load)


def _structure(path: Path, language: str, parse: Callable[[str], object]) -> Iterator[Fact]:
    text = _read(path)
    try:
        document = parse(text)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"is not valid {language}: {' '.join(str(error).split())}", file=path) from error
    contents = document if isinstance(document, dict) else {"contents": document}
    own = contents.get("gxeflow_format")
    yield "Kind", language if own is None else f"gxeflow {brief(own)} file, in {language}"
    yield from outline(contents)


def _page(path: Path) -> Iterator[Fact]:
    text = _read(path)
    yield "Kind", "web page"
    for label, tag in (("Title", "title"), ("Sections", "h2")):
        if found := re.findall(rf"<{tag}(?: [^<>]*)?>([^<]*)", text):
            yield label, examples(found, 20)


def _lines(path: Path) -> Iterator[Fact]:
    n_lines, last = 0, b""
    for n_lines, line in numbered_lines(path):  # noqa: B007
        last = line.strip() or last
    yield "Kind", f"text, {counted(n_lines, 'line')}"
    yield "Last line", brief(decode(last))
