"""Regions of the genome, as a config names them or a BED file lists them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import ClassVar

import numpy as np

from gxeflow.arrays import Flags, Integers
from gxeflow.errors import InputError
from gxeflow.files.text.lines import decode, numbered_lines
from gxeflow.files.text.words import is_missing, plain_name
from gxeflow.genotypes.variants import HUMAN, Variants, normalise_chromosome, sequence_of, with_letter

LAST_POSITION = 2**31 - 2
MOST_TITLE_LINES = 20
ADVICE = "write a region as 16:53700000-54200000, a chromosome as 22, a run of them as 1-22, or name a BED file"

_NUMBER = r"\d{1,3}(?:,\d{3})+|\d{1,15}"
_REGION = re.compile(rf"([\w.]+)(?:\s*:\s*({_NUMBER})(?:\s*[-–]\s*({_NUMBER}))?)?", re.ASCII)
_RUN = re.compile(r"(?i)(?:chr)?([1-9]\d?)\s*[-–]\s*(?:chr)?([1-9]\d?)", re.ASCII)
_FILE_NAME = re.compile(r"(?i).*(/.*|\.(bed|txt|tsv|csv|gz))")
_BED_NUMBER = re.compile(r"\d{1,15}(\.00?)?|\d(\.\d+)?e\+?0?\d", re.ASCII)  # R writes 100000 as 1e+05
_CHROMOSOME = re.compile(r"(?i)(chr)?(0?[1-9]|[1-9]\d|X|Y|MT?)")
_BED_COLUMNS = (
    ("chr", "chrom", "chromosome", "chromosomename", "seqnames"),
    ("start", "chromstart", "startposition"),
    ("end", "stop", "chromend", "endposition"),
)

Interval = tuple[str, int, int]


class NotRegionsError(InputError):
    """The file has no line that is a region, and so may be another kind of list."""


@dataclass(frozen=True)
class Regions:
    """Regions of the genome.

    Each chromosome has an array [intervals, 2] of first and last positions, ascending and apart.
    """

    intervals: dict[str, Integers]
    autosomes: int

    READING: ClassVar[int] = 1  # raised when the same regions would take other variants of an indexed file

    @classmethod
    def parse(cls, entries: Sequence[str], autosomes: int = HUMAN, place: str = "key `qc.regions`") -> "Regions":
        return cls._merged((one for entry in entries for one in _intervals(entry, place)), autosomes)

    @classmethod
    def read(cls, path: Path, autosomes: int = HUMAN) -> "Regions":
        return cls._merged((interval for interval, *_ in read_bed(path)), autosomes)

    @classmethod
    def _merged(cls, intervals: Iterable[Interval], autosomes: int) -> "Regions":
        found: dict[str, list[list[int]]] = {}
        for name, first, last in intervals:
            found.setdefault(with_letter(name, autosomes), []).append([first, last])
        return cls({chromosome: np.array(_joined(found[chromosome])) for chromosome in sorted(found)}, autosomes)

    def on(self, chromosome: str) -> list[list[int]]:
        """The intervals of a chromosome, however a file spells it. Those on X hold its pseudoautosomal regions too."""
        name = with_letter(normalise_chromosome(chromosome), self.autosomes)
        own = (self.intervals[one].tolist() for one in {name, sequence_of(name)} & self.intervals.keys())
        return _joined(chain(*own))

    def contain(self, variants: Variants, file: str) -> Flags:
        if variants.chromosome is None or variants.position is None:
            raise InputError("has no chromosomes and positions to select regions by; see `variants`", file=file)
        inside = np.zeros(len(variants), dtype=bool)
        for chromosome in variants.chromosomes:
            if intervals := self.on(chromosome):
                own, (firsts, lasts) = variants.chromosome == chromosome, np.array(intervals).T
                positions = variants.position[own]
                inside[own] = np.searchsorted(firsts, positions, "right") > np.searchsorted(lasts, positions)
        return inside


def _joined(intervals: Iterable[list[int]]) -> list[list[int]]:
    """The intervals in order, with those that touch as one."""
    found: list[list[int]] = []
    for first, last in sorted(intervals):
        if found and first <= found[-1][1] + 1:
            found[-1][1] = max(found[-1][1], last)
        else:
            found.append([first, last])
    return found


def region_files(entries: Iterable[str]) -> list[Path]:
    return [path for entry in entries if (path := _as_file(entry))]


def _as_file(entry: str) -> Path | None:
    """The path that an entry names, or None if it is a region.

    A file that happens to be named like a chromosome is not taken for a list of regions.
    """
    is_named = _FILE_NAME.fullmatch(entry) or (
        Path(entry).is_file() and not re.fullmatch(r"(?i)(chr)?(\d+|X|Y)", entry)
    )
    return Path(entry).expanduser() if is_named else None


def _intervals(entry: str, place: str) -> Iterable[Interval]:
    if path := _as_file(entry):
        return (interval for interval, *_ in read_bed(path))
    if (run := _RUN.fullmatch(entry.strip())) and int(run[1]) < int(run[2]):
        return [(str(number), 0, LAST_POSITION) for number in range(int(run[1]), int(run[2]) + 1)]
    if not (parts := _REGION.fullmatch(entry.strip())):
        quoting = ". In a YAML list, quote one that has commas" if re.fullmatch(r"[\d-]+", entry) else ""
        raise InputError(f"{entry!r} is not a region; {ADVICE}{quoting}", place=place)
    bounds = (parts[2], parts[3] or parts[2]) if parts[2] else ("0", str(LAST_POSITION))
    first, last = (int(bound.replace(",", "")) for bound in bounds)
    if last < first:
        raise InputError(f"{entry!r} ends before it starts", place=place)
    return [(normalise_chromosome(parts[1]), first, min(last, LAST_POSITION))]


def read_bed(path: Path) -> Iterator[tuple[Interval, int, list[str]]]:
    """Yield each region, with its line's number and other cells: those after its end, or failing any, those before.

    Its starts count from 0, and its ends from 1. A header may say that they stand in other columns.
    """
    rows = {number: _cells(decode(line)) for number, line in numbered_lines(path)}
    rows = {number: cells for number, cells in rows.items() if any(cells) and cells[0] not in ("track", "browser")}
    n_rows, columns = len(rows), _take_columns(rows, path)
    has_header, n_titles, has_regions = len(rows) < n_rows, 0, False
    for number, cells in rows.items():
        name, *bounds = (cells[column] if column < len(cells) else "" for column in columns)
        if cells[0].startswith("#") and not re.fullmatch(r"#[A-Z/0]+[!?]?", cells[0]):  # a spreadsheet's error
            continue
        if all(map(_BED_NUMBER.fullmatch, bounds)):
            if is_missing(name) or not re.fullmatch(r"[\w.|*:-]+", name, re.ASCII):
                raise InputError(f"{name[:40]!r} is not a chromosome", file=path, place=f"line {number}")
            start, end = (int(float(cell)) for cell in bounds)
            if end <= start:
                cause = "the end must be above the start, as a BED file gives position 100 alone as 99 and 100"
                raise InputError(cause, file=path, place=f"line {number}")
            has_regions = True
            interval = normalise_chromosome(name.removesuffix(".0")), start + 1, min(end, LAST_POSITION)
            yield interval, number, cells[max(columns) + 1 :] or cells[: min(columns)]
            continue
        is_meant = has_regions or has_header or re.match(r"(?i)(chr)?(\d+|X|Y|MT?)\b", name)
        if is_meant or (n_titles := n_titles + 1) > MOST_TITLE_LINES:
            cause = "a line of a BED file begins with a chromosome, a start and an end, in plain digits"
            if any(re.fullmatch(r"[\d.,]+E\+\d+", cell) for cell in bounds):
                cause += "; a spreadsheet may have rounded these"
            raise (InputError if is_meant else NotRegionsError)(cause, file=path, place=f"line {number}")
    if not has_regions:
        raise NotRegionsError("lists no regions; each line needs a chromosome, a start and an end", file=path)


def _cells(line: str) -> list[str]:
    if (line := line.strip()).count("\t") > 1:
        cells = re.split(r"\t+", line)
    elif marked := re.match(r"[^\s,;]* *([,;])", line):
        cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=marked[1], skipinitialspace=True))
    else:
        cells = line.split()
    return [cell.strip().strip("\"'") for cell in cells]


def _take_columns(rows: dict[int, list[str]], path: Path) -> list[int]:
    """The columns of the chromosome, the start and the end. Any header and its titles are taken out of `rows`."""
    leading = list(rows)[: MOST_TITLE_LINES + 1]
    for count, number in enumerate(leading, 1):
        names = list(map(plain_name, rows[number][rows[number][0] == "#" :]))
        columns = [next((at for at, name in enumerate(names) if name in own), -1) for own in _BED_COLUMNS]
        if min(columns) >= 0:
            for title in leading[:count]:
                del rows[title]
            # R names no column of row names.
            return [column + _have_an_extra_column(rows, columns, len(names) + 1) for column in columns]
        if all(map(_BED_NUMBER.fullmatch, rows[number][1:3])) and len(rows[number]) > 2:
            break
    if _have_an_extra_column(rows, [0, 1, 2], 4):
        cause = "the chromosomes seem to be in column 2; remove the first, or add a header with chrom, start and end"
        raise InputError(cause, file=path)
    return [0, 1, 2]


def _have_an_extra_column(rows: dict[int, list[str]], columns: Sequence[int], width: int) -> bool:
    """Whether every line that has numbers, and is that wide, has a region one column further on."""
    later = [[cells[column + 1] for column in columns] for cells in rows.values() if len(cells) >= width]
    later = [cells for cells in later if _BED_NUMBER.fullmatch(cells[1])]
    return bool(later) and all(
        _CHROMOSOME.fullmatch(name) and _BED_NUMBER.fullmatch(end) and float(end) > float(start)
        for name, start, end in later
    )
