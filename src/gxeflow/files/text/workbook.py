"""A sheet of an Excel workbook as tab-separated text, so that one set of rules finds headers and judges cells.

Line n of the text is row n of the sheet. `pandas.read_excel` would not do: it drops the zeros that a cell's format
gives an ID, and reads a formula without a saved result as a missing value.
"""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from gxeflow.errors import InputError
from gxeflow.files.opening import ZIP_MAGIC, library, reading, require_file
from gxeflow.files.text.words import id_columns

MAX_UNPACKED_BYTES = 1 << 32
MAX_ROWS = 1 << 20  # Excel's own
MAX_CELLS = 100_000_000
MAX_TEXT = 1 << 29  # characters. A few kilobytes can name one long text in every cell
_EXAMINED_ROWS = 30


def is_workbook(path: Path) -> bool:
    require_file(path)
    with reading(path), path.open("rb") as file:
        return file.read(4) == ZIP_MAGIC


def sheet_as_text(path: Path, sheet: str | None, mark: str) -> bytes:
    """A workbook's sheet as tab-separated text.

    Numbers are written with the decimal `mark`, which is that of any numbers stored as text.
    """
    status = path.stat()
    return _sheet_as_text(path, sheet, mark, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=2)  # the header and the rows are read apart, and parsing is slow
def _sheet_as_text(path: Path, name: str | None, mark: str, version: object) -> bytes:
    with _open(path, formulas=True) as formulas, _open(path, formulas=False) as values:
        title = _chosen_sheet(values, name, path)
        lines, width, n_cells, n_characters = [], 0, 0, 0
        results = enumerate(_rows(values[title]))  # parsed only as far as the last formula
        for number, row in enumerate(_rows(formulas[title])):
            if any(cell.data_type == "f" for cell in row):
                row = _computed(row, next(found for index, found in results if index == number), path)
            cells = _filled([_text(cell, mark) for cell in row])
            if (n_characters := n_characters + sum(map(len, cells))) > MAX_TEXT:
                raise InputError(f"the sheet has more text than the limit of {MAX_TEXT:,} characters", file=path)
            lines.append(("\t".join(cells), len(cells)))
            width, n_cells = max(width, len(cells)), n_cells + len(row)
            if number >= MAX_ROWS or max(n_cells, width * len(lines) if cells else 0) > MAX_CELLS:
                raise InputError(f"the sheet is past the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells", file=path)
    padded = (line + "\t" * (width - count) if count else line for line, count in lines)
    return "".join(f"{line}\n" for line in padded).encode(errors="replace")


@contextmanager
def _open(path: Path, *, formulas: bool) -> Iterator[Any]:
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            _check_archive(zipfile.ZipFile(file), path)
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
            openpyxl = library("openpyxl", extra="xlsx", path=path)
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=not formulas)) as workbook:
                yield workbook
    except InputError:
        raise
    except Exception as error:  # damage surfaces from zipfile, the XML parser and openpyxl, as almost any type
        raise InputError(f"the Excel workbook or zip archive is truncated or damaged ({error})", file=path) from error


def _check_archive(archive: zipfile.ZipFile, path: Path) -> None:
    if not any(re.fullmatch(r"xl/workbook\d*\.xml", name) for name in archive.namelist()):
        raise InputError("is a zip archive, but not an .xlsx workbook; unpack it, or save it as .xlsx", file=path)
    if (size := sum(member.file_size for member in archive.infolist())) > MAX_UNPACKED_BYTES:
        raise InputError(f"unpacks to {size:,} bytes; the limit is {MAX_UNPACKED_BYTES:,}", file=path)


def _chosen_sheet(workbook: Any, name: str | None, path: Path) -> str:
    """The sheet `name`; else the only visible one with cells; else the only one whose header names sample IDs."""
    if name in (sheet.title for sheet in workbook.worksheets):
        return str(name)
    tops = {sheet.title: _top_rows(sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"}
    used = [title for title, rows in tops.items() if rows]
    if not used:
        raise InputError("the workbook is empty", file=path)
    with_ids = [title for title in used if any(len(row) > 1 and id_columns(row) for row in tops[title])]
    chosen = with_ids if name is None and len(with_ids) == 1 else used
    if len(chosen) > 1:
        found = "has several sheets" if name is None else f"has no sheet {name!r}"
        raise InputError(f"{found}; set `tables.sheet` to one of {', '.join(map(repr, used))}", file=path)
    return str(chosen[0])


def _top_rows(sheet: Any) -> list[list[str]]:
    rows = ([text[:100] for cell in row if (text := _text(cell, "."))] for row in islice(_rows(sheet), MAX_ROWS))
    return list(islice(filter(None, rows), _EXAMINED_ROWS))


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs declare a wrong size, and openpyxl would cut the sheet to it
    return iter(sheet.iter_rows())


def _computed(formulas: Any, results: Any, path: Path) -> Any:
    for formula, result in zip(formulas, results, strict=True):
        if formula.data_type == "f" and result.value is None and result.data_type == "n":
            cause = "its formula has no saved result; open the workbook in a spreadsheet program and save it"
            raise InputError(cause, file=path, place=f"cell {formula.coordinate}")
    return results


def _filled(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _text(cell: Any, mark: str) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if not (abs(value) < 1e18 and value == int(value)):
            return repr(value).replace(".", mark)
        shown = cell.number_format or ""  # 0000000 is how a sheet shows the leading zeros of an ID
        return str(int(value)).zfill(len(shown) if not shown.strip("0") else 0)
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    text = str(value).strip()
    if "\n" in text or "\r" in text:
        text = " ".join(filter(None, map(str.strip, re.split(r"[\r\n]", text))))
    return '"' + text.replace('"', '""') + '"' if '"' in text or "\t" in text else text
