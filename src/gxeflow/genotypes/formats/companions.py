"""The lists of samples and variants that stand beside a genotype file: .fam, .bim, .psam, .pvar and .sample."""

import hashlib
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from gxeflow.cohort.ids import SampleIds, checked_ids
from gxeflow.errors import InputError
from gxeflow.files.opening import format_suffix, plain_or_compressed, reading
from gxeflow.files.text.layout import are_column_types
from gxeflow.files.text.lines import LIST_OF_SAMPLES, PLAIN, Dialect, decode, line_chunks, numbered_lines
from gxeflow.files.text.words import plain_name
from gxeflow.genotypes.formats.sites import Site, fails_filter
from gxeflow.genotypes.variants import (
    LONGEST_FIXED_WIDTH,
    Variants,
    count_by_chromosome,
    normalise_chromosomes,
    text_array,
)

SAMPLE_LISTS = (".fam", ".psam", ".sample")
_N_FIELDS = 6

_SplitLines = Iterator[tuple[int, list[str]]]


def file_beside(path: Path, *suffixes: str) -> Path:
    """The file of the same name with the first of `suffixes` that exists, compressed or not."""
    for suffix in suffixes:
        if found := plain_or_compressed(path.with_suffix(suffix)):
            return found
    raise InputError(f"needs {path.with_suffix(suffixes[0]).name} beside it, which is missing", file=path)


# PLINK's .fam and .bim have six fields a line, parted by blanks. As in PLINK 2, there may be more, or just five:
# a .fam then lacks its phenotypes, and a .bim its centimorgans.


@dataclass(frozen=True)
class _ByContent:
    digest: bytes
    path: Path = field(compare=False)


def _by_content(parse: Callable[[Path], SampleIds]) -> Callable[[Path], SampleIds]:
    """Make `parse` reuse its last result for a file of the same content, as each chromosome usually has one list."""
    parsed, lock = lru_cache(maxsize=1)(lambda listing: parse(listing.path)), threading.Lock()

    def read(path: Path) -> SampleIds:
        with reading(path), path.open("rb") as file:
            digest = hashlib.file_digest(file, xxh3_128).digest()
        with lock:
            return parsed(_ByContent(digest, path))

    return read


@_by_content
def read_fam(path: Path) -> SampleIds:
    parts = [(fields.column(1), fields.column(0), fields.lines) for fields in _fields(path, LIST_OF_SAMPLES)]
    iid, fid, lines = map(np.concatenate, zip(*parts, strict=True))
    return checked_ids(iid, fid, file=path, lines=lines)


def read_bim(path: Path) -> Variants:
    parts = [
        (
            fields.column(1),
            normalise_chromosomes(fields.column(0).tolist()),
            _positions(fields, path),
            fields.column(4),
            fields.column(5),
        )
        for fields in _bim_fields(path)
    ]
    return Variants(*map(np.concatenate, zip(*parts, strict=True)))


def count_bim_chromosomes(path: Path) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for fields in _bim_fields(path):
        names = fields.column(0)
        counts.update({str(names[0]): len(names)} if (names == names[0]).all() else names.tolist())
    return count_by_chromosome(counts)


@dataclass(frozen=True)
class _Fields:
    """The fields of some lines. `starts` and `ends` [lines, fields] point into `data`."""

    data: bytes
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    lines: NDArray[np.int64]

    def column(self, column: int) -> NDArray[Any]:
        starts, lengths = self.starts[:, column], self.ends[:, column] - self.starts[:, column]
        width = int(lengths.max())
        if width > LONGEST_FIXED_WIDTH or not self.data.isascii():
            spans = zip(starts.tolist(), lengths.tolist(), strict=True)
            return text_array([decode(self.data[start : start + length]) for start, length in spans])
        # Making a Python string of each field would take longer than copying a small .bed.
        windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(self.data + bytes(width), "u1"), width)
        characters = windows[starts] * (np.arange(width) < lengths[:, None])
        return characters.astype(np.uint32).view(f"U{width}").ravel()


def _fields(path: Path, dialect: Dialect = PLAIN) -> Iterator[_Fields]:
    """Yield a file's fields, some lines at a time.

    Every line must have as many as most of the first lines do, or an ID with a space in it would pass.
    """
    first_line, width = 1, 0
    for chunk in line_chunks(path, dialect):
        characters = np.frombuffer(chunk, np.uint8)
        edges = np.flatnonzero(np.diff(characters > ord(" "), prepend=False))
        counts = np.diff(np.searchsorted(edges, np.flatnonzero(characters == ord("\n")), "right"), prepend=0) // 2
        if len(edges):
            width = width or _usual_width(counts[counts > 0][:100].tolist())
            for row in np.flatnonzero((counts != width) & (counts != 0))[:1]:
                others = f"a {format_suffix(path)} file has" if width == _N_FIELDS else "the other lines have"
                raise InputError(
                    f"has {counts[row]} fields, but {others} {width}", file=path, place=f"line {first_line + row}"
                )
            spans = edges.reshape(-1, width, 2)
            yield _Fields(chunk, spans[..., 0], spans[..., 1], first_line + np.flatnonzero(counts))
        first_line += len(counts)
    if not width:
        raise InputError("the file is empty", file=path)


def _usual_width(widths: list[int]) -> int:
    """The commonest number of fields, unless PLINK would not read so few. Six wins a tie."""
    lines = Counter(widths)
    usual = max(lines, key=lambda width: (lines[width], width == _N_FIELDS))
    return usual if usual >= _N_FIELDS - 1 else _N_FIELDS


def _bim_fields(path: Path) -> Iterator[_Fields]:
    for fields in _fields(path):
        if (width := fields.starts.shape[1]) < _N_FIELDS:
            usual = [0, 1, 2, 2, 3, 4]
            fields = replace(fields, starts=fields.starts[:, usual], ends=fields.ends[:, usual])
        for row, allele in enumerate(fields.column(4).tolist() if width != _N_FIELDS else ()):
            if allele.isdecimal() and len(allele) > 1:
                cause = f"has {width} fields, and the number {allele[:20]} where the first allele would be"
                raise InputError(cause, file=path, place=f"line {fields.lines[row]}")
        yield fields


def _positions(fields: _Fields, path: Path) -> NDArray[np.int64]:
    texts = fields.column(3).tolist()
    positions = np.fromiter(map(_number, texts), np.float64)  # not int(): R writes 100000 as 1e+05
    for row in np.flatnonzero((positions != np.round(positions)) | (np.abs(positions) > 2**53))[:1]:
        cause = f"the position {texts[row]!r} is not a whole number"
        raise InputError(cause, file=path, place=f"line {fields.lines[row]}")
    return positions.astype(np.int64)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


# A .pgen's .psam and .pvar and a .bgen's .sample have a header.

_PVAR_NAMES = ("#CHROM", "POS", "ID", "REF", "ALT")
_BIM_COLUMNS = {5: [0, 2, 1, 4, 3], 6: [0, 3, 1, 5, 4]}  # by its width
_POSITION = re.compile(r"-?\d{1,15}|\d(\.\d+)?e\+?0?\d", re.ASCII)


def read_pvar(path: Path) -> Iterator[Site]:
    """Yield each site of a .pvar, with its number for an address.

    Without the header line #CHROM, the file is a .bim.
    """
    columns, of_filter, count = None, slice(0), 0
    for line, text in numbered_lines(path):
        if not (cells := decode(text).split()) or (
            columns is None and cells[0].startswith("#") and cells[0] != "#CHROM"
        ):
            continue
        if columns is None and cells[0] == "#CHROM":
            if lacking := [name for name in _PVAR_NAMES if name not in cells]:
                raise InputError(f"cannot be read as a .pvar: line {line} has no column {lacking[0]}", file=path)
            columns = list(map(cells.index, _PVAR_NAMES))
            of_filter = slice(cells.index("FILTER"), cells.index("FILTER") + 1) if "FILTER" in cells else of_filter
            continue
        columns = columns or _BIM_COLUMNS.get(len(cells), _BIM_COLUMNS[6])
        if len(cells) <= max(columns):
            raise InputError(f"cannot be read as a .pvar: line {line} has only {len(cells)} fields", file=path)
        chromosome, position, name, ref, alt = map(cells.__getitem__, columns)
        if not _POSITION.fullmatch(position):
            raise InputError(f"cannot be read as a .pvar: line {line} has the position {position[:40]!r}", file=path)
        yield Site(
            chromosome,
            int(float(position)),
            name,
            [ref, *alt.split(",")],
            count,
            fails_filter("".join(cells[of_filter])),
        )
        count += 1


@_by_content
def read_psam(path: Path) -> SampleIds:
    """Read the sample IDs of a .psam.

    The header is the line that starts with #FID or #IID. Without one, the file is a .fam.
    """
    rows = _split_lines(path)
    for _, names in rows:
        if names[0] == "#IID" or names[:2] in (["#FID", "IID"], ["#FID", "#IID"]):
            iid = int(names[0] == "#FID")
            return _listed_ids(rows, len(names), iid, 0 if iid else None, path, has_sid=names[iid + 1 :][:1] == ["SID"])
        if names[0].upper() in ("#FID", "#IID", "FID", "IID") and len(names) != _N_FIELDS:
            raise InputError(
                f"its header begins {' '.join(names[:2])!r}, and must begin '#FID IID' or '#IID'", file=path
            )
        if not names[0].startswith("#"):
            break
    return read_fam(path)


@_by_content
def read_oxford_samples(path: Path) -> SampleIds:
    """Read the sample IDs of an Oxford .sample file.

    It has a line of names and a line of types, then the samples. With ID_1 and ID_2, those are FID and IID.
    """
    rows = _split_lines(path)
    (_, names), (line, types) = next(rows, (1, [])), next(rows, (2, []))
    if len(types) != len(names) or not are_column_types(types):
        cause = "a .sample file has a line of column names, then a line of their types, such as `0 0 0 D`"
        raise InputError(cause, file=path, place=f"line {line}")
    if len(names) > 1 and plain_name(names[1]) in ("id2", "iid"):
        return _listed_ids(rows, len(names), 1, 0, path)
    return _listed_ids(rows, len(names), 0, None, path)


def read_sexes(path: Path) -> list[str]:
    """Read the column of sex in a .fam, .psam or .sample whose IDs have been read. It is empty if there is none."""
    rows = [cells for _, cells in _split_lines(path)]
    if format_suffix(path) == ".sample":
        names, rows = rows[0], rows[2:]
    else:
        at = next((at for at, cells in enumerate(rows) if cells[0] in ("#FID", "#IID")), None)
        names, rows = (["", "", "", "", "sex"], rows) if at is None else (rows[at], rows[at + 1 :])
    place = next((place for place, name in enumerate(names) if name.casefold() == "sex"), None)
    return [] if place is None else [cells[place] for cells in rows if len(cells) > place]


def _split_lines(path: Path) -> _SplitLines:
    for line, text in numbered_lines(path, LIST_OF_SAMPLES):
        if cells := text.split():
            yield line, list(map(decode, cells))


def _listed_ids(
    rows: _SplitLines, width: int, iid: int, fid: int | None, path: Path, *, has_sid: bool = False
) -> SampleIds:
    individuals, families, sources, lines = [], [], [], []
    for line, cells in rows:
        if len(cells) != width:
            raise InputError(f"has {len(cells)} fields, but the header gives {width}", file=path, place=f"line {line}")
        individuals.append(cells[iid])
        families.append(cells[fid or 0])
        sources.append(cells[iid + has_sid])
        lines.append(line)
    if not lines:
        raise InputError("has a header but no samples", file=path)
    return checked_ids(
        individuals,
        None if fid is None else families,
        file=path,
        lines=np.array(lines),
        sid=sources if has_sid else None,
    )
