"""Choosing among the genotyped samples, by the keep list, the drop list and the kinship tables."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags
from gxeflow.cohort.ids import SampleIds, checked_ids, match_samples, show_id
from gxeflow.cohort.join import Cohort
from gxeflow.cohort.kinship import Kinship, break_pairs, read_kinship
from gxeflow.cohort.relatives import NO_RELATIVES, Relatives, lowest_kinship
from gxeflow.errors import InputError
from gxeflow.files.opening import reading
from gxeflow.files.text.layout import BLANKS, refuse_markup
from gxeflow.files.text.lines import LIST_OF_SAMPLES, decode, numbered_lines
from gxeflow.files.text.words import clean, family_column, id_columns

RELATED, UNMET = "related", "not meeting samples.where"
_GENOTYPES = "the genotypes"

_EXAMINED_LINES, _TITLE_LINES = 400, 20
_DEFAULT_NAME = re.compile(r"x|V[12]")  # what R calls columns without names
_ADVICE = "write one ID a line, or FID and IID, or add a header that names the column IID"

_CellsByLine = dict[int, list[str]]


@dataclass(frozen=True)
class Selection:
    """The samples that a study uses. `steps` has the samples that are left after each step that the config asks for.

    Where `relatives` are kept, `unrelated` has the samples that dropping them would leave.
    """

    steps: dict[str, Flags]
    relatives: Relatives = NO_RELATIVES
    unrelated: Flags | None = None


def select_samples(
    cohort: Cohort, settings: Mapping[str, Any], kinship_tables: Sequence[Path], meets_where: Flags | None = None
) -> Selection:
    left, steps = np.ones(cohort.n_samples, dtype=bool), {}
    if cohort.samples is not None and (is_withdrawn := withdrawn(cohort.samples)).any():
        steps["withdrawn"] = left = ~is_withdrawn
    for key, step in {"keep": "not on the keep list", "drop": "on the drop list"}.items():
        if settings[key]:
            path = Path(settings[key]).expanduser()
            steps[step] = left = left & (listed_samples(path, cohort.samples, cohort.warnings) == (key == "keep"))
            if not left.any():
                raise InputError("leaves no genotyped sample", file=path, place=f"key `samples.{key}`")
    if meets_where is not None:
        steps[UNMET] = left = left & meets_where
    if not kinship_tables:
        return Selection(steps)
    return with_relatives(steps, left, listed_relatives(kinship_tables, cohort.samples, cohort.warnings), settings)


def keeps_relatives(settings: Mapping[str, Any]) -> bool:
    """Unless the config says which, relatives that it lists are dropped, and those that a study finds are kept."""
    return settings["relatives"] == "keep" if settings["relatives"] else not any(settings["kinship"] or [])


def with_relatives(steps: dict[str, Flags], left: Flags, pairs: Relatives, settings: Mapping[str, Any]) -> Selection:
    """Drop relatives among the samples that the `steps` have `left`, or keep them."""
    pairs, cutoff = pairs.both_in(left), settings["kinship_cutoff"]
    close = pairs.above(cutoff)
    unrelated = left & ~break_pairs(close.first, close.second, len(left))
    if not keeps_relatives(settings):
        return Selection(steps | {RELATED: unrelated})
    return Selection(steps, pairs.above(lowest_kinship(settings)), unrelated if close else None)


def withdrawn(samples: SampleIds) -> Flags:
    """Which samples have withdrawn, as UK Biobank marks by a negative number for an ID.

    If half the IDs or more are negative, that is no such mark.
    """
    found = np.strings.startswith(samples.iid, "-")
    found[found] = [name[1:].isdecimal() for name in samples.iid[found].tolist()]
    return found & (2 * found.sum() < len(found))


def listed_samples(path: Path, samples: SampleIds | None, warnings: list[str]) -> NDArray[np.bool_]:
    """Which of `samples` a keep or drop list names."""
    samples = _require_ids(samples, path)
    is_listed = np.zeros(len(samples), dtype=bool)
    iid, fid, lines = _read_id_list(path, samples)
    if iid:
        rows = _rows_of(iid, fid, lines, path, samples, warnings)
        is_listed[rows[rows >= 0]] = True
    else:
        warnings.append(f"{path}: lists no samples")
    if samples.sid is not None:  # an ID stands for all its sources
        keys = np.array(samples.keys())
        return np.isin(keys, keys[is_listed])
    return is_listed


def listed_relatives(paths: Sequence[Path], samples: SampleIds | None, warnings: list[str]) -> Relatives:
    """The pairs of genotyped samples in kinship tables."""
    samples, tables = _require_ids(samples, paths[0]), {path: read_kinship(path, warnings) for path in paths}
    if samples.sid is not None:
        raise InputError("cannot tell apart the samples that differ only in SID; use `kinship: auto`", file=paths[0])
    pairs, kinships = [np.empty((2, 0), np.int64)], [np.empty(0)]
    if all(table.is_within_families for table in tables.values()):
        warnings.append(f"{paths[0]}: has only pairs within families; KING writes the others to its .kin0, so add that")
    elif not any(table.is_within_families for table in tables.values()) and _has_families(samples, tables.values()):
        warnings.append(f"{paths[0]}: has no pair within any family; KING writes those to its .kin, so add that")
    if not any(table.iid for table in tables.values()):
        warnings.append(f"{paths[0]}: lists no pairs, so all samples are taken for unrelated")
    for path, table in tables.items():
        if not table.iid:
            continue
        rows = _rows_of(table.iid, table.fid, np.tile(table.lines, 2), path, samples, warnings).reshape(2, -1)
        if (rows < 0).all():
            raise InputError(
                f"no sample ID in common with {_GENOTYPES}. This file has {table.iid[0]!r}; "
                f"they have {str(samples.iid[0])!r}",
                file=path,
            )
        is_used = (rows >= 0).all(0) & (table.kinship > 0)
        pairs.append(rows[:, is_used])
        kinships.append(table.kinship[is_used])
    first, second = np.hstack(pairs)
    return Relatives.of(first, second, np.concatenate(kinships))


def _has_families(samples: SampleIds, tables: Iterable[Kinship]) -> bool:
    """Whether samples share family IDs, and yet the tables list only pairs across families."""
    families = [table.fid for table in tables if table.fid]
    if samples.fid is None or not families or not 1 < len(set(samples.fid.tolist())) < len(samples):
        return False
    return not any(one == other for fid in families for one, other in zip(fid, fid[len(fid) // 2 :], strict=False))


def _require_ids(samples: SampleIds | None, path: Path) -> SampleIds:
    if samples is None:
        raise InputError(f"names samples by ID, but {_GENOTYPES} have no sample IDs", file=path)
    return samples


def _rows_of(
    iid: list[str], fid: list[str] | None, lines: NDArray[np.int64], path: Path, samples: SampleIds, warnings: list[str]
) -> NDArray[np.int64]:
    """The row in `samples` of each ID, or -1. IDs may repeat."""
    first_use: dict[tuple[str, str], int] = {}
    keys = enumerate(zip(fid or repeat(""), iid, strict=False))
    uses = np.fromiter((first_use.setdefault(key, entry) for entry, key in keys), np.int64, len(iid))
    distinct = np.fromiter(first_use.values(), np.int64)
    families = None if fid is None else [key[0] for key in first_use]
    named = checked_ids([key[1] for key in first_use], families, file=path, lines=lines[distinct])
    matched = match_samples(samples, _GENOTYPES, named, path, warnings, is_list=True)
    rows = np.full(len(iid), -1)
    rows[distinct[matched[matched >= 0]]] = np.flatnonzero(matched >= 0)
    if len(unknown := np.flatnonzero(rows[distinct] < 0)):
        warnings.append(
            f"{path}: {len(unknown):,} of its {len(named):,} IDs are not genotyped, such as "
            f"{show_id(named.take(unknown[:1]).keys()[0])} on line {lines[distinct[unknown[0]]]}"
        )
    return rows[uses]


# Reading a list of IDs. A header, a title and an ID can all be one word, so the genotyped IDs tell them apart.


def _read_id_list(path: Path, genotyped: SampleIds) -> tuple[list[str], list[str] | None, NDArray[np.int64]]:
    """The IIDs, the FIDs if there are any, and their lines."""
    known = set(genotyped.iid.tolist())
    rows = _read_rows(path, known)
    width = _usual_width(rows)
    header = _take_header(rows, width, known)
    width = width if header is None else len(header)
    rows = {line: cells for line, cells in rows.items() if cells[0] in known or not cells[0].startswith("#")}
    for line, cells in rows.items():
        if len(cells) < width or any(cells[width:]):
            cause = f"has {len(cells)} fields, but the other lines have {width}; {_ADVICE}"
            raise InputError(cause, file=path, place=f"line {line}")
    lines = np.fromiter(rows, np.int64)
    if not rows:
        return [], None, lines
    columns = [[cells[column] for cells in rows.values()] for column in range(width)]
    if header is not None and (found := id_columns(header)):
        if len(found) > 1:
            listed = " and ".join(repr(header[column]) for column in found)
            raise InputError(f"{listed} could each be the sample ID; name one IID", file=path)
        family = family_column(header)
        return columns[found[0]], None if family is None else columns[family], lines
    if header is not None and family_column(header) is not None:
        raise InputError(f"has a column of family IDs, but none of sample IDs; {_ADVICE}", file=path)
    used = [cells for column, cells in enumerate(columns) if any(cells) and (header is None or header[column])]
    if len(used) == 1:
        return used[0], None, lines
    _refuse_other_layouts(used, genotyped, known, path)
    return used[1], used[0], lines


def _read_rows(path: Path, known: set[str]) -> _CellsByLine:
    with reading(path):
        if path.is_file() and path.stat().st_size == 0:
            return {}
    texts = [decode(line) for _, line in numbered_lines(path, LIST_OF_SAMPLES)]
    refuse_markup("\n".join(texts[:_TITLE_LINES]), path)
    lines = {number: text for number, text in enumerate(texts, 1) if text.strip()}
    separator = _separator(list(lines.values())[:_EXAMINED_LINES], known)
    rows: _CellsByLine = {}
    for number, text in lines.items():
        try:
            cells = [text] if text in known else list(map(clean, _split(text, separator)))
        except csv.Error as error:
            raise InputError("a quotation mark is out of place", file=path, place=f"line {number}") from error
        if any(cells):
            rows[number] = cells
    return rows


def _separator(lines: list[str], known: set[str]) -> str:
    lines = [line for line in lines if not line.startswith("#")] or lines
    later = [re.sub(r'"[^"]*"', "_", line) for line in lines[len(lines) // 2 :]]  # titles come first
    for separator in "\t;|,":
        if 2 * sum(separator in line for line in later) > len(later):
            # PLINK takes any blanks alike, so its files may mix tabs and spaces.
            is_mixed = separator == "\t" and _known_cells(lines, None, known) > _known_cells(lines, "\t", known)
            return BLANKS if is_mixed else separator
    return "\t" if any(" " in name for name in known) and _known_cells(lines, "\t", known) else BLANKS


def _known_cells(lines: list[str], separator: str | None, known: set[str]) -> int:
    return sum(any(clean(cell).strip('"') in known for cell in line.split(separator)) for line in lines)


def _split(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split(None if separator == BLANKS else separator)
    line = line.replace("\t", " ").strip() if separator == BLANKS else line.strip(" ")
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))


def _usual_width(rows: _CellsByLine) -> int:
    widths = [len(cells) for cells in rows.values() if not cells[0].startswith("#")]
    return Counter(reversed(widths)).most_common(1)[0][0] if widths else 1


def _take_header(rows: _CellsByLine, width: int, known: set[str]) -> list[str] | None:
    """Remove the header and any titles from `rows`. No line from the first genotyped ID on is either."""
    leading: list[int] = []
    for line, cells in rows.items():
        if len(leading) == _TITLE_LINES or known.intersection(cells):
            break
        leading.append(line)
    # The last one that fits is the header, as a title may also speak of samples or IDs.
    for count, line in reversed(list(enumerate(leading, 1))):
        if (header := _as_header(rows, line, width)) is not None:
            for title in leading[:count]:
                del rows[title]
            return header
    for line in leading:
        if len(rows[line]) == width:
            break
        del rows[line]
    return None


def _as_header(rows: _CellsByLine, line: int, width: int) -> list[str] | None:
    names = rows[line][1:] if rows[line][0] == "#" else rows[line]
    if width == 1 and id_columns([" ".join(names)]):
        return [" ".join(names)]
    is_default = any(names) and all(_DEFAULT_NAME.fullmatch(name) for name in names if name)
    if not (is_default or id_columns(names) or "FID" in (name.lstrip("#").upper() for name in names)):
        return None
    if len(names) == width - 1 and rows.get(line + 1, [""])[0].isdecimal():  # R names no column of row names
        return ["", *names]
    return names if len(names) == width else None


def _refuse_other_layouts(columns: list[list[str]], genotyped: SampleIds, known: set[str], path: Path) -> None:
    """Refuse a list without a header if its IDs plainly do not stand as in PLINK, with FID and then IID."""
    n_found = sum(name in known for name in columns[1])
    for number, cells in enumerate(columns, 1):
        if len(known.intersection(cells)) > 2 * n_found + 2 * (number > 2):  # a column of sexes holds 1 and 2
            raise InputError(f"the sample IDs seem to be in column {number}, not 2; {_ADVICE}", file=path)
    first, second = columns[0][0], columns[1][0]
    is_one_line = len(columns[0]) == 1 and first != second and {first, second} <= known
    if is_one_line and f"{first}\t{second}" not in set(genotyped.keys()):
        raise InputError(f"seems to have several sample IDs on one line; {_ADVICE}", file=path)
