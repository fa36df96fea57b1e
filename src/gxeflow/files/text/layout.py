"""Work out a text file's separator and header from its first lines.

By hand, since the signs are particular to genetics: columns of IDs, PLINK's `#FID`, the line of types in an Oxford
.sample file, and rows of calls. `csv.Sniffer`, pandas and pyarrow know none of them, and pass over no title.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from gxeflow.errors import InputError
from gxeflow.files.text.lines import PLAIN, Dialect, decode, line_chunks
from gxeflow.files.text.words import clean, id_columns, is_missing, is_number, is_word, plain_name
from gxeflow.files.text.workbook import is_workbook

BLANKS = " "
MAX_FIELDS = 20_000_000
_SEPARATORS = ("\t", ";", "|", ",", BLANKS)  # rarest inside cells first
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": BLANKS, "whitespace": BLANKS, "comma": ","}
_FIRST_LINES, _FIRST_BYTES, _EXAMINED_COLUMNS = 400, 1 << 21, 40


@dataclass(frozen=True)
class Layout:
    """How a text file is laid out: its separator, its header, and where its rows begin.

    `header` has a name, perhaps empty, for each of the `width` columns.
    """

    path: Path
    dialect: Dialect
    separator: str
    header: list[str] | None
    first_line: int
    width: int
    first_rows: list[list[str]]

    def first_cells(self, column: int) -> list[str]:
        return [clean(row[column]) for row in self.first_rows if column < len(row)]


@dataclass(frozen=True)
class _SplitRow:
    first_line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """The number of cells up to the last that is not empty."""
        return next((count for count in range(len(self.cells), 0, -1) if self.cells[count - 1].strip()), 0)

    @property
    def leading(self) -> list[str]:
        return [clean(cell) for cell in self.cells[:_EXAMINED_COLUMNS]]


def detect_layout(path: Path, *, separator: str | None = None, dialect: Dialect = PLAIN) -> Layout:
    lines = _first_lines(path, dialect)
    text = "\n".join(lines)
    if not text.strip():
        raise InputError("the file is empty", file=path)
    refuse_markup(text, path)
    if is_workbook(path):
        separator = "\t"
    if separator is not None:
        separator = _SEPARATOR_NAMES.get(separator.lower(), separator)
        if len(separator.encode()) != 1 or separator in '"\r\n':
            raise InputError(f"`tables.separator` must be one character, not {separator!r}", file=path)
    best: tuple[tuple[bool, ...], Layout] | None = None
    for candidate in _SEPARATORS if separator is None else (separator,):
        if candidate not in text and not (candidate == BLANKS and "\t" in text):
            continue
        records = [record for record in _split(lines, candidate) if record.filled]
        width = _usual_width(records)
        if width < 2:
            continue
        layout = _layout(path, dialect, candidate, records, width)
        regular = sum(layout.width <= len(row) <= width for row in layout.first_rows) >= 0.9 * len(layout.first_rows)
        # With the wrong separator, a quotation mark in a name can swallow every row.
        is_swallowed = not layout.first_rows and records[-1].last_line > records[-1].first_line
        # A cell such as A|B on every line makes a regular table too, but one whose header names no IDs.
        names_ids = candidate != BLANKS and bool(id_columns((layout.header or [])[:_EXAMINED_COLUMNS]))
        rank = (layout.header is not None and not is_swallowed, regular, names_ids)
        if best is None or rank > best[0]:
            best = rank, layout
        if all(rank):
            break
    return one_column(path, dialect, lines) if best is None else best[1]


def named_column(layout: Layout, names: Collection[str]) -> int | None:
    """The one column, if any, whose name is among `names` once case and punctuation are gone."""
    found = [(column, name) for column, name in enumerate(layout.header or ()) if plain_name(name) in names]
    if len(found) > 1:
        cause = f"the columns {found[0][1]!r} and {found[1][1]!r} mean the same; rename or remove one"
        raise InputError(cause, file=layout.path, place=f"line {layout.first_line - 1}")
    return found[0][0] if found else None


def refuse_markup(text: str, path: Path) -> None:
    if re.match(r"\s*<(!doctype|html|\?xml)", text, re.IGNORECASE):
        raise InputError("is a web page or XML, not a text table; a download may have failed", file=path)


def one_column(path: Path, dialect: Dialect, lines: list[str] | None = None) -> Layout:
    """The layout of a file with one value a line."""
    records = [record for record in _split(lines or _first_lines(path, dialect), "\t") if record.filled]
    if not records:
        raise InputError("not a text table: its first lines cannot be split into cells", file=path)
    start = 0
    while start + 1 < len(records) and is_word(cell := records[start].leading[0]):
        stands_apart = records[start + 1].first_line > records[start].last_line + 1
        if not (cell.startswith("#") or ((stands_apart or " " in cell) and is_word(records[start + 1].leading[0]))):
            break
        start += 1
    if start > 10:  # a column of phrases, not a title
        start = 0
    name, *rest = (record.leading[0] for record in records[start:])
    if is_word(name) and name not in rest:
        first_rows = [record.cells for record in records[start + 1 :]]
        return Layout(path, dialect, "\t", [name], records[start].last_line + 1, 1, first_rows)
    first_line = records[start - 1].last_line + 1 if start else 1
    return Layout(path, dialect, "\t", None, first_line, 1, [record.cells for record in records[start:]])


def _first_lines(path: Path, dialect: Dialect) -> list[str]:
    lines: list[str] = []
    size = 0
    for chunk in line_chunks(path, dialect):
        lines += map(decode, chunk.split(b"\n", _FIRST_LINES)[:-1])
        size += len(chunk)
        if len(lines) >= _FIRST_LINES or (size >= _FIRST_BYTES and sum(len(line) > 200 for line in lines) > 5):
            break
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_FIELDS and sum(map(line.count, _SEPARATORS)) > MAX_FIELDS:
            raise InputError(f"has more fields than the limit of {MAX_FIELDS:,}", file=path, place=f"line {number}")
    return lines[:_FIRST_LINES]


def _split(lines: list[str], separator: str) -> list[_SplitRow]:
    if not any('"' in line for line in lines):
        rows = [line.split(None if separator == BLANKS else separator) for line in lines]
        return [_SplitRow(number, number, row) for number, row in enumerate(rows, 1)]
    if separator == BLANKS:
        lines = [line.replace("\t", " ").strip() for line in lines]
    escaped = (re.sub(rf'\\"(?![{re.escape(separator)}]|$)', '""', line) + "\n" for line in lines)
    reader = csv.reader(escaped, delimiter=separator, skipinitialspace=True)
    records: list[_SplitRow] = []
    try:
        for row in reader:
            records.append(_SplitRow(records[-1].last_line + 1 if records else 1, reader.line_num, row))
    except csv.Error:  # a cell of absurd length, so this is not the separator
        return []
    return records


def _usual_width(records: list[_SplitRow]) -> int:
    """The commonest number of cells; the later half decides, as titles come first."""
    rows = [record for record in records if not record.cells[0].startswith("#")] or records
    widths = Counter(len(record.cells) for record in rows[len(rows) // 2 :])
    everywhere = Counter(len(record.cells) for record in rows)
    return max(widths, key=lambda width: (widths[width], everywhere[width]), default=0)


def _layout(path: Path, dialect: Dialect, separator: str, records: list[_SplitRow], width: int) -> Layout:
    start = _first_record(records, width)
    first, rest = records[start], records[start + 1 :]
    full_rows = [record for record in rest if len(record.cells) == width]
    filled = max((record.filled for record in full_rows), default=0)
    if not _is_header(first, full_rows):
        first_rows = [record.cells for record in records[start:]]
        return Layout(path, dialect, separator, None, first.first_line, width, first_rows)
    header = _names(first.cells[: first.filled])
    if header[0].startswith("#") and (id_columns(header[:_EXAMINED_COLUMNS]) or header[0][1:2] in ("", " ")):
        header[0] = header[0].lstrip("# ")  # the header as PLINK 2 and numpy.savetxt mark it
        if separator == BLANKS and not header[0]:
            first, header = _SplitRow(first.first_line, first.last_line, first.cells[1:]), header[1:]
    if len(first.cells) == width - 1 and filled > len(header):  # R names no column of row names
        header.insert(0, "")
    elif len(first.cells) == width:
        header += [""] * (filled - len(header))
    if rest and header[:2] == ["ID_1", "ID_2"] and are_column_types(rest[0].cells):
        first, rest = rest[0], rest[1:]
    first_rows = [record.cells for record in rest]
    return Layout(path, dialect, separator, header, first.last_line + 1, len(header), first_rows)


def are_column_types(cells: list[str]) -> bool:
    """Whether this could be the second line of an Oxford .sample file, such as `0 0 0 D C`."""
    return cells[:1] == ["0"] and set(cells) <= set("0DCPB")


def _names(cells: list[str]) -> list[str]:
    """A header's cells as column names. Single quotes belong to a name, unless every name has them."""
    are_quoted = all(cell.strip().startswith("'") for cell in cells if cell.strip())
    return [cell.strip() if cell.strip().startswith("'") and not are_quoted else clean(cell) for cell in cells]


def _first_record(records: list[_SplitRow], width: int) -> int:
    """The index of the record at which the table begins, past titles and comments but never past a line of numbers."""
    usual_cells = max(sum(map(bool, record.leading)) for record in records[len(records) // 2 :])
    filled = max(record.filled for record in records[len(records) // 2 :])
    full: list[int] = []
    naming_ids: list[int] = []
    for index, record in enumerate(records):
        cells = [cell for cell in record.leading if cell]
        n_words = sum(map(is_word, cells))
        fits = min(width - 1, filled) <= len(record.cells) <= width + 1 or record.filled == filled
        is_comment = record.cells[0].startswith("#")
        has_values = bool(cells) and (any(map(is_number, cells[1:])) or not is_word(cells[0]))
        is_mostly_values = 2 * n_words < len(cells) or (fits and 2 * len(cells) > usual_cells)
        if has_values and is_mostly_values and not is_comment:
            return naming_ids[-1] if naming_ids else _past_titles(records, full, width) if full else index
        is_marked_header = len(record.cells) == width and re.match(r"#(FID|IID|CHROM)", record.cells[0])
        is_prose = is_comment and not is_marked_header and len(cells) != usual_cells + (record.cells[0] == "#")
        if not fits or is_prose or 2 * len(cells) < usual_cells:
            continue
        full.append(index)
        if n_words == len(cells) >= usual_cells - 1 and id_columns(record.leading):
            naming_ids.append(index)
    # In a table of words alone, a later cell such as `patient` is no sign of a header.
    return full[0] if full else 0


def _past_titles(records: list[_SplitRow], candidates: list[int], width: int) -> int:
    """The first candidate, unless it is a title that happens to have about as many cells as the next."""
    for index, following in pairwise(candidates):
        earlier, later = records[index], records[following]
        is_marked = earlier.cells[0].startswith("#") or later.first_line > earlier.last_line + 1
        extra_cells = sum(map(bool, later.leading)) - sum(map(bool, earlier.leading))
        is_fuller = extra_cells > (len(earlier.cells) < width)
        if not (all(is_word(cell) for cell in later.leading if cell) and (is_marked or is_fuller)):
            return index
    return candidates[-1]


def _is_header(first: _SplitRow, rows: list[_SplitRow]) -> bool:
    cells = first.leading
    names_ids = id_columns(cells) and not all(cell in ("0", "1", "2") or is_missing(cell) for cell in cells[1:])
    if names_ids or "iid" in map(plain_name, cells[:2]) or all(is_word(cell) for cell in cells if cell):
        return True
    below = [row.leading for row in rows[:50]]
    shift = max(len(rows[0].cells) - len(first.cells), 0) if rows else 0
    over_numbers = [
        cell
        for column, cell in enumerate(cells, shift)
        if cell
        and (values := [row[column] for row in below if column < len(row) and not is_missing(row[column])])
        and 2 * sum(map(is_number, values)) > len(values)
    ]
    if over_numbers and 2 * sum(map(is_word, over_numbers)) >= len(over_numbers):
        return True
    # Columns named by numbers, such as pandas's 0, 1, 2, … or positions.
    names = cells[1:] if not cells[0] or is_word(cells[0]) else cells
    if not all(name.isdecimal() and len(name) < 20 for name in names) or len(set(names)) < len(names):
        return False
    counts_up = names in ([str(number + base) for number in range(len(names))] for base in (0, 1))
    only_calls = all(re.fullmatch(r"[012](\.0*)?", cell) or is_missing(cell) for row in below for cell in row[1:])
    return (counts_up and (len(names) > 3 or not cells[0])) or (
        only_calls and bool(below) and all(int(name) > 9 for name in names)
    )
