"""Whole lines of a text file, whatever its compression, encoding and line ends, or of a workbook's sheet."""

import codecs
import json
import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from gxeflow.errors import InputError
from gxeflow.files.opening import open_stream
from gxeflow.files.text.workbook import is_workbook, sheet_as_text

CHUNK_BYTES = 1 << 21
MAX_LINE_BYTES = 1 << 28
MOST_LINES, MOST_ROWS = 100_000_000, 10_000_000  # of any file, and of one with a line for each sample
COUNTED_AFTER, SHORT_LINE = 500_000, 200

# Windows-1252 differs from Latin-1 only here, and leaves five of these bytes undefined.
_WINDOWS_LETTERS = {byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0xA0)}
_NOT_TEXT = "not a text file, or a damaged one: it holds zero bytes"


@dataclass(frozen=True)
class Dialect:
    """What the config says of how to get a file's text. `sheet` and `decimal` are for workbooks.

    With `has_comments`, a `#` anywhere ends its line.
    """

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    has_comments: bool = False
    most_lines: int = MOST_LINES
    most_bytes: float = math.inf


PLAIN, LIST_OF_SAMPLES = Dialect(), Dialect(most_lines=MOST_ROWS, most_bytes=1 << 30)


def decode(data: bytes) -> str:
    """Decode bytes as UTF-8, or else in the Western encoding that Windows programs write.

    Not left to charset-normalizer, which took valid UTF-8 tables with a `−` or a `€` for Windows text.
    """
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1").translate(_WINDOWS_LETTERS)


def line_chunks(path: Path, dialect: Dialect = PLAIN) -> Iterator[bytes]:
    """Yield runs of whole lines, each ending in a line feed, in bytes that `decode` reads."""
    n_lines, n_bytes, is_counted = 0, 0, False
    for chunk in _whole_lines(path, dialect):
        n_lines, n_bytes = n_lines + chunk.count(b"\n"), n_bytes + len(chunk)
        # Text takes little time to count, and much memory to hold. So a large file is counted before it is read on.
        is_large = n_lines > max(COUNTED_AFTER, n_bytes / SHORT_LINE) or 16 * n_bytes > dialect.most_bytes
        if n_lines > dialect.most_lines or (is_large and not is_counted):
            _require_within_limits(path, dialect)
            is_counted = True
        yield re.sub(rb"#[^\n]*", b"", chunk) if dialect.has_comments and b"#" in chunk else chunk


def _require_within_limits(path: Path, dialect: Dialect) -> None:
    n_lines = n_bytes = 0
    for chunk in _whole_lines(path, dialect):
        if (n_lines := n_lines + chunk.count(b"\n")) > dialect.most_lines:
            raise InputError(f"has more lines than the limit of {dialect.most_lines:,}", file=path)
        if (n_bytes := n_bytes + len(chunk)) > dialect.most_bytes:
            raise InputError(f"has more text than the limit of {dialect.most_bytes:,} bytes", file=path)


def numbered_lines(path: Path, dialect: Dialect = PLAIN) -> Iterator[tuple[int, bytes]]:
    return enumerate(chain.from_iterable(chunk.split(b"\n")[:-1] for chunk in line_chunks(path, dialect)), 1)


def ends_within_a_line(path: Path) -> bool:
    if is_workbook(path):
        return False
    with open_stream(path) as stream:
        last = b"".join(deque(iter(lambda: stream.read(CHUNK_BYTES), b""), maxlen=2))
    return not last.rstrip(b"\0\x1a").endswith((b"\n", b"\r"))


def _whole_lines(path: Path, dialect: Dialect) -> Iterator[bytes]:
    pending = bytearray()
    for data in _sheet(path, dialect) if is_workbook(path) else _ascii_compatible(path, dialect.encoding):
        if b"\0" in data:
            raise InputError(_NOT_TEXT, file=path)
        # The last carriage returns may be the start of a line end.
        if end := data.rfind(b"\n") + 1 or data.rstrip(b"\r").rfind(b"\r") + 1:
            yield _with_line_feeds(b"".join((pending, memoryview(data)[:end])))
            pending.clear()
        pending += data[end:]
        if len(pending) > MAX_LINE_BYTES:
            raise InputError(f"a line is longer than the limit of {MAX_LINE_BYTES:,} bytes", file=path)
    if pending := pending.rstrip(b"\x1a"):  # the end-of-file mark of DOS
        yield _with_line_feeds(bytes(pending) + b"\n")


def _sheet(path: Path, dialect: Dialect) -> Iterator[bytes]:
    text = sheet_as_text(path, dialect.sheet, dialect.decimal or ".")
    return (text[start : start + CHUNK_BYTES] for start in range(0, len(text), CHUNK_BYTES))


def _with_line_feeds(data: bytes) -> bytes:
    if b"\r" not in data:
        return data
    # CR CR LF is one line end, which Windows translated twice.
    return data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _ascii_compatible(path: Path, stated: str | None) -> Iterator[bytes]:
    """Yield the file's bytes, converted to UTF-8 if its encoding is another.

    A file's first bytes overrule the stated encoding, which holds for all of a study's tables.
    """
    with open_stream(path) as stream:
        data = stream.read(max(CHUNK_BYTES, 4))
        found = json.detect_encoding(data)  # for any text that starts with a byte-order mark or in ASCII
        encoding = {"utf-8": stated, "utf-8-sig": None}.get(found, found)
        try:
            if encoding is not None:
                b"\n\n\n\n".decode(encoding, "ignore")  # refuses codecs that are not for text
            decoder = None if encoding is None else codecs.getincrementaldecoder(encoding)()
            data = data.removeprefix(codecs.BOM_UTF8)
            while data:
                yield data if decoder is None else decoder.decode(data).encode()
                data = stream.read(CHUNK_BYTES)
            if decoder is not None:
                yield decoder.decode(b"", final=True).encode()
        except LookupError as error:
            raise InputError(f"`tables.encoding` is {encoding!r}, which is unknown", file=path) from error
        except UnicodeError as error:
            if found.endswith(("-le", "-be")):  # only its zero bytes suggested that
                raise InputError(_NOT_TEXT, file=path) from error
            raise InputError(f"is not valid {encoding} text; see `tables.encoding`", file=path) from error
