"""The report's figures: their kind, their size and the program that drew them."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

from gxeflow.errors import InputError
from gxeflow.files.text.lines import decode
from gxeflow.inspection.documents import read_bytes
from gxeflow.inspection.facts import Fact, brief

# By suffix: how such a file starts, how it ends, and where it names its maker.
_PATTERNS = {
    ".png": (rb"\x89PNG\r\n\x1a\n.{4}IHDR(?P<pixels>.{8})", b"IEND", rb"tEXtSoftware\0([ -~]{1,30}?\d[\d.]*\d)"),
    ".pdf": (rb"%PDF-", b"%%EOF", rb"/Creator \(([^,)]{1,100})"),
    ".svg": (rb".{0,500}?<svg", b"</svg>", rb"<dc:title>([^,<]{1,100})"),
}
_POINTS = re.compile(rb'(?:/MediaBox \[ ?0 0 |<svg[^<>]{0,200}? width=")(\d+)[\d.]*(?: |pt" height=")(\d+)')
SUFFIXES = tuple(_PATTERNS)


def inspect(path: Path, suffix: str) -> Iterator[Fact]:
    data, kind, (start, end, maker) = read_bytes(path), suffix[1:].upper(), _PATTERNS[suffix]
    header = re.match(start, data, re.DOTALL)
    if header is None or end not in data[-100:]:
        raise InputError(f"is truncated, or is not {kind}", file=path)
    yield "Kind", f"figure, in {kind}"
    if "pixels" in header.groupdict():
        yield "Shape", "{:,} × {:,} pixels".format(*struct.unpack(">II", header["pixels"]))
    elif size := _POINTS.search(data):
        yield "Shape", f"{decode(size[1])} × {decode(size[2])} points"
    if found := re.search(maker, data):
        yield "Drawn by", brief(decode(found[1]))
